// For attention_quads.comp: left factors that are made in registers, and what differs between halves and pieces.
//   float term(int batch, int query, int key, int depth)      in pieces: one of a score's products

LEFT left_of(uvec4 words) {
    LEFT whole;
    UNPACK(whole, words);
    return whole;
}

// Word w of a quad's invocation l becomes word l of its invocation w.
uvec4 transposed(uvec4 words) {
    bvec2 is_odd = bvec2((gl_SubgroupInvocationID & 1u) != 0u), is_upper = bvec2((gl_SubgroupInvocationID & 2u) != 0u);
    uvec2 sent = mix(words.yw, words.xz, is_odd);
    uvec2 arrived = uvec2(subgroupShuffleXor(sent.x, 1u), subgroupShuffleXor(sent.y, 1u));
    words = uvec4(mix(words.xz, arrived, is_odd), mix(arrived, words.yw, is_odd)).xzyw;
    sent = mix(words.zw, words.xy, is_upper);
    arrived = uvec2(subgroupShuffleXor(sent.x, 2u), subgroupShuffleXor(sent.y, 2u));
    return uvec4(mix(words.xy, arrived, is_upper), mix(arrived, words.zw, is_upper));
}

#if PIECES == 1
const float RAISE = 1.0;

VECTOR raised(VECTOR values) { return values; }

VECTOR vector_of(mat2x4 x) {
    uvec4 words;
    EACH(pair, 4) words[pair] = vk_pack_halves(x[pair / 2][pair % 2 * 2], x[pair / 2][pair % 2 * 2 + 1]);
    return words;
}
#else
const float RAISE = float(1 << 23);  // so that even the least value's last piece is not subnormal

VECTOR raised(VECTOR values) { return RAISE * values; }

VECTOR vector_of(mat2x4 x) { return x; }

// For results that have not come out finite, as finite.glsl explains.
void attend_plainly(int query, int vector, out float results[8], out float total) {
    float peak = MINUS_INFINITY;
    mat2x4 plain = mat2x4(0.0);
    total = 0.0;
    [[dont_unroll]] for (int key = 0; key < KEY_COUNT; ++key) {
        float product = 0.0;
        [[dont_unroll]] for (int depth = 0; depth < DEPTH; ++depth) product += term(batch, query, key, depth);
        float pair[2] = float[2](product, product);
        score(batch, query, key >> 1, pair);
        float own = mix(pair[0], pair[1], (key & 1) != 0), base = base_of(max(peak, own));
        float factor = weight_of(peak, base), weight = weight_of(own, base) * MOST_WEIGHT;
        peak = max(peak, own);
        total = total * factor + weight;
        plain = plain * factor + weight * load_value(batch, key, vector, hold_value(batch, key, vector));
    }
    EACH(lane, 8) results[lane] = plain[lane / 4][lane % 4] / total;
}
#endif
