// Each thread computes one vector of a Map, or one update of a Scatter.
//   void compute(int position)
#include "grid.glsl"

void main() {
    int position = workgroup_index() * THREADS + thread_index();
    if (position < POSITIONS) compute(position);
}
