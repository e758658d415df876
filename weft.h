// All of Weft's public API. Start with transport.h.

#ifndef WEFT_WEFT_H_
#define WEFT_WEFT_H_

// IWYU pragma: begin_exports
#include "weft/transport/bytes.h"
#include "weft/transport/device.h"
#include "weft/transport/endpoint.h"
#include "weft/transport/group.h"
#include "weft/transport/group_launch.h"
#include "weft/transport/insight.h"
#include "weft/transport/listener.h"
#include "weft/transport/memory.h"
#include "weft/transport/memory_pool.h"
#include "weft/transport/message.h"
#include "weft/transport/op.h"
#include "weft/transport/options.h"
#include "weft/transport/promise.h"
#include "weft/transport/scope.h"
#include "weft/transport/slice.h"
#include "weft/transport/stats.h"
#include "weft/transport/task.h"
#include "weft/transport/transport.h"
#include "weft/transport/when_any.h"
#include "weft/transport/worker.h"
#include "weft/transport/worker_thread.h"
// IWYU pragma: end_exports

#endif  // WEFT_WEFT_H_
