// The weights of an online softmax, whose scores are SCORE_SCALE times those given here.
#define MINUS_INFINITY uintBitsToFloat(0xff800000u)
const float BINARY_SCALE = SCORE_SCALE * 1.44269504;

// What scores are measured from. So far, all of a row's may be masked.
float base_of(float peak) { return peak == MINUS_INFINITY ? 0.0 : peak; }

float weight_of(float score, float base) {
    precise float excess = score - base;
    return vk_exp2(excess * BINARY_SCALE);
}
