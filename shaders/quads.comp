// Runs once, at load. It numbers the elements of a matrix, and objects unless each is where quads.glsl expects it.
//   void object(int word, uint value)
#include "grid.glsl"
#include "quads.glsl"

const int SIDE = 16, PITCH = SIDE / 8, VECTORS = SIDE * PITCH;
shared uvec4 numbers[VECTORS], identity[VECTORS];

void main() {
    int vector = thread_index(), row = vector / PITCH;
    uvec4 numbered, diagonal;
    [[unroll]] for (int pair = 0; pair < 4; ++pair) {
        ivec2 columns = vector % PITCH * 8 + 2 * pair + ivec2(0, 1);
        numbered[pair] = packFloat2x16(f16vec2(vec2(row * SIDE + columns)));
        diagonal[pair] = packFloat2x16(f16vec2(vec2(equal(columns, ivec2(row)))));
    }
    numbers[vector] = numbered;
    identity[vector] = diagonal;
    barrier();

    LEFT left;
    RIGHT right, transposed;
    coopMatLoad(left, numbers, 0, PITCH, ROW_MAJOR);
    coopMatLoad(right, identity, 0, PITCH, ROW_MAJOR);
    coopMatLoad(transposed, numbers, 0, PITCH, COLUMN_MAJOR);
    SUMS sums = coopMatMulAdd(left, right, SUMS(0.0));
    bool agrees = left.length() == 8 && transposed.length() >= 8 && sums.length() == 8;
    [[unroll]] for (int i = 0; i < 8; ++i) {
        float expected = float(row_of_element(i) * SIDE + column_of_element(i));
        agrees = agrees && float(left[i]) == expected && float(transposed[i]) == expected && sums[i] == expected;
    }
    if (!agrees) object(0, 1u);
}
