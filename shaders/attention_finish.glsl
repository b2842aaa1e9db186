// For attention_quads.comp. The sums leave through shared memory, where the parts meet: from each subgroup, a SLAB of
// fragments in a pass. A row there ends with a vector of its quad's totals, and one of its peak.
const int SLABS = (WIDE + SLAB - 1) / SLAB, SPILLED_ROWS = GROUPS * SIDE;
const int TOTALS_AT = 4 * SLAB, PEAK_AT = TOTALS_AT + 1, SPILL_PITCH = PEAK_AT + 1;

void spill_first_slab() {
    int first = (part * GROUPS + group) * SIDE * SPILL_PITCH, within = int(gl_SubgroupInvocationID & 3u);
    EACH(j, SLAB) coopMatStore(sums[0][j], stage, first + 4 * j, SPILL_PITCH, ROW_MAJOR);
    EACH(r, 2) {
        int row = first + row_of_element(4 * r) * SPILL_PITCH;
        stage[row + TOTALS_AT][within] = floatBitsToUint(totals[0][r]);
        if (PARTS > 1) stage[row + PEAK_AT][within] = floatBitsToUint(peaks[0][r]);
    }
}

vec4 spilled(int from, int row, int at) {
    return uintBitsToFloat(stage[(from * SPILLED_ROWS + row) * SPILL_PITCH + at]);
}

void finish_vector(int i, int slab, int row, int vector) {
    float peak = MINUS_INFINITY, results[8];
    vec4 shares = vec4(0.0);
    mat2x4 merged = mat2x4(0.0);
    EACH(from, PARTS) peak = max(peak, spilled(from, row, PEAK_AT).x);
    EACH(from, PARTS) {
        float factor = PARTS == 1 ? 1.0 : factor_between(spilled(from, row, PEAK_AT).x, peak);
        shares += factor * spilled(from, row, TOTALS_AT);
        merged += factor * mat2x4(spilled(from, row, 2 * vector), spilled(from, row, 2 * vector + 1));
    }
    float total = (shares.x + shares.y) + (shares.z + shares.w), inverse = 1.0 / (RAISE * total);
    EACH(lane, 8) results[lane] = merged[lane / 4][lane % 4] * inverse;
    int query = first_query + (quotient(row, SIDE) * ROWS + i) * SIDE + remainder(row, SIDE);
    vector += 2 * SLAB * slab;
    if (vector >= VALUE_VECTORS) return;
#if PIECES > 1
    if (total != 0.0 && !are_finite(results)) attend_plainly(query, band * VALUE_VECTORS + vector, results, total);
#endif
    store(batch, query, band * VALUE_VECTORS + vector, results, float[1](total));
}

// Real loops, so that the epilogue's code is not repeated. Each pass moves the next one's registers to the front.
void finish() {
    [[dont_unroll]] for (int i = 0; i < ROWS; ++i) {
        [[dont_unroll]] for (int slab = 0; slab < SLABS; ++slab) {
            barrier();
            spill_first_slab();
            barrier();
            [[dont_unroll]] for (int item = thread; item < SPILLED_ROWS * 2 * SLAB; item += THREADS) {
                finish_vector(i, slab, quotient(item, 2 * SLAB), remainder(item, 2 * SLAB));
            }
            EACH(j, WIDE - SLAB) sums[0][j] = sums[0][j + SLAB];
        }
        EACH(next, ROWS - 1) {
            EACH(j, WIDE) sums[next][j] = sums[next + 1][j];
            EACH(r, 2) peaks[next][r] = peaks[next + 1][r], totals[next][r] = totals[next + 1][r];
        }
    }
}
