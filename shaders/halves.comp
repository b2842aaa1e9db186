// The tiled contraction, with HALF_SUMS.
#include "tiled.comp"
