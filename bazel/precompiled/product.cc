#include "bazel/precompiled/common.h"
