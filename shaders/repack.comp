#version 450
// Runs at load. It makes weights as one variant wants them from the copy that the plan stores, a word to an invocation.
// A place is taken through one reshaping after another, each a list of digits from the fastest to the slowest.
layout(local_size_x = 64) in;

struct Digit {
    uint radix;   // or 0 for the slowest of a list, which takes all that is left
    uint limit;   // from here on it is padding
    uint stride;  // it wraps, and so may be negative
    uint start;
};

layout(binding = 0) readonly buffer Recipe {
    uint bits, digit_count;
    uint first_word, words;     // the part of the weights that is bound
    uint first_source, sources; // and that of the stored copy, in elements
    Digit digits[];
};
layout(binding = 1) readonly buffer Stored { uint stored[]; };
layout(binding = 2) buffer Weights { uint weights[]; };

uint element_at(uint place) {
    uint next = 0u;
    bool exists = true;
    for (uint number = 0u; number < digit_count; ++number) {
        Digit digit = digits[number];
        bool is_slowest = digit.radix == 0u;
        uint rest = is_slowest ? 0u : place / digit.radix, value = place - rest * digit.radix;
        exists = exists && value < digit.limit;
        next += digit.start + value * digit.stride;
        place = is_slowest ? next : rest;
        if (is_slowest) next = 0u;
    }
    place -= first_source;
    if (!exists || place >= sources) return 0u;
    uint in_word = 32u / bits;
    return stored[place / in_word] >> place % in_word * bits & ~0u >> 32u - bits;
}

void main() {
    uint at = gl_GlobalInvocationID.x, in_word = 32u / bits, word = 0u;
    if (at >= words) return;
    for (uint part = 0u; part < in_word; ++part) word |= element_at((first_word + at) * in_word + part) << part * bits;
    // A copy that is too large for one binding takes a dispatch for each piece, and each adds the elements that it has.
    if (word != 0u) atomicOr(weights[at], word);
}
