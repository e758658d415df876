#include "weft/transport/stats.h"
