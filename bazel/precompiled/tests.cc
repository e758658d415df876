#include <random>

#include "bazel/precompiled/common.h"
#include "gmock/gmock.h"
