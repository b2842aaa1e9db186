// Attention for few queries on tensor cores whose rows lie in quads. A team is a subgroup, with one fragment of each
// step's keys, and its ROWS are in the upper half of a fragment. Factors go from memory straight into matrices: depths,
// keys and columns may lie there in any order, so they take the one in which an invocation's share is whole vectors.
// A vector is eight halves. Queries and keys are zero beyond the last depth. `score` takes four keys.
//   uvec4 load_query(int batch, int row, int depth_vector)
//   Key hold_key(int batch, int key, int depth_vector), uvec4 load_key(..., Key held)
//   Value hold_value(int batch, int key, int column_vector), uvec4 load_value(..., Value held)
#include "attention_split.glsl"

const int SIDE = 16;
const int PAIRS = DEPTH_VECTORS / 4;  // of fragments, which a quad reads with a vector each
const int BANDS = (QUADS + 15) / 16;  // of four fragments, which a subgroup reads with a vector for each quad

int quad, within;  // of this invocation in its subgroup
int own_row;  // a quad has one row of the scores and of the sums
LEFT queries[PAIRS][2];
SUMS sums[BANDS][4];
float peak, total;
vec4 scores;  // of four neighbouring keys
// A step's reads are made in the step before.
Key keys[PAIRS][2];
Kept kept;
Value values[BANDS][4];

int fragment_start(int step) { return step * KEYS + int(gl_SubgroupID) * SIDE; }

int first_scored(int step) { return fragment_start(step) + 4 * within; }

// The key in the right factor's column `quad`, or in the one eight further on.
#define KEY_PLACE batch, fragment_start(step) + 4 * (quad >> 1) + (quad & 1) + 2 * side, 4 * pair + within
#define VALUE_PLACE batch, first_scored(step) + n, 8 * band + quad

LEFT upper_half(uvec2 words) {
    LEFT whole;
    UNPACK(whole, uvec4(words, 0u, 0u));
    return whole;
}

void fetch_keys(int step) {
    EACH(side, 2) EACH(pair, PAIRS) keys[pair][side] = hold_key(KEY_PLACE);
    kept = keep(batch, own_row, first_scored(step) >> 2);
}

void fetch_values(int step) { EACH(n, 4) EACH(band, BANDS) values[band][n] = hold_value(VALUE_PLACE); }

void find_scores(int step) {
    SUMS products[2];  // so that no product waits for the one just before
    EACH(k, 2) products[k] = SUMS(0.0);
    EACH(pair, PAIRS) {
        uvec4 vectors[2];
        EACH(side, 2) vectors[side] = load_key(KEY_PLACE, keys[pair][side]);
        EACH(k, 2) {
            RIGHT factor;
            UNPACK(factor, uvec4(vectors[0][2 * k], vectors[0][2 * k + 1], vectors[1][2 * k], vectors[1][2 * k + 1]));
            products[k] = coopMatMulAdd(queries[pair][k], factor, products[k]);
        }
    }
    float four[4];
    EACH(n, 4) four[n] = products[0][n] + products[1][n];
    score(batch, own_row, first_scored(step) >> 2, four, kept);
    EACH(n, 4) scores[n] = mix(MINUS_INFINITY, four[n], first_scored(step) + n < KEY_COUNT);
}

void follow_peak() {
    float top = max(max(max(scores.x, scores.y), max(scores.z, scores.w)), peak);
    EACH(bit, 2) top = max(top, subgroupShuffleXor(top, 1u << bit));
    float factor = weight_of(peak, base_of(top));
    peak = top;
    total *= factor;
    EACH(band, BANDS) EACH(word, 4) EACH(e, 4) sums[band][word][e] *= factor;
}

void add_values(int step) {
    vec4 grown;
    EACH(n, 4) grown[n] = weight_of(scores[n], base_of(peak));
    total += (grown.x + grown.y) + (grown.z + grown.w);
    LEFT weights = upper_half(uvec2(vk_pack_halves(grown.x, grown.y), vk_pack_halves(grown.z, grown.w)));
    EACH(band, BANDS) {
        uvec4 vectors[4];
        EACH(n, 4) {
            bvec4 exists = bvec4(first_scored(step) + n < KEY_COUNT);
            vectors[n] = mix(uvec4(0u), load_value(VALUE_PLACE, values[band][n]), exists);
        }
        // A fragment has one word of each vector: its first half in column `quad`, and its second eight further on.
        EACH(word, 4) {
            RIGHT factor;
            EACH(e, 8) factor[e] = unpackFloat2x16(vectors[e % 4][word])[e / 4];
            sums[band][word] = coopMatMulAdd(weights, factor, sums[band][word]);
        }
    }
}

// An invocation has sixteen neighbouring columns of each band.
void post() {
    vec4 mine[BANDS][4];
    EACH(band, BANDS) EACH(n, 4) EACH(e, 4) mine[band][n][e] = sums[band][n % 2 * 2 + e / 2][n / 2 + e % 2 * 2];
    EACH(bit, 2) total += subgroupShuffleXor(total, 1u << bit);
    if (quad >= ROWS) return;
    if (within == 0) post_total(int(gl_SubgroupID), quad, peak, total);
    EACH(band, BANDS) EACH(n, 4) {
        int at = 16 * band + 4 * within + n;
        if (at < QUADS) post_sums(int(gl_SubgroupID), quad, at, mine[band][n]);
    }
}

void main() {
    if (!find_part()) return;
    quad = int(gl_SubgroupInvocationID >> 2);
    within = int(gl_SubgroupInvocationID & 3u);
    own_row = first_row + min(quad, ROWS - 1);
    fetch_keys(part);
    fetch_values(part);
    uvec4 vectors[PAIRS];
    EACH(pair, PAIRS) vectors[pair] = load_query(batch, own_row, 4 * pair + within);
    EACH(pair, PAIRS) queries[pair][0] = upper_half(vectors[pair].xy), queries[pair][1] = upper_half(vectors[pair].zw);
    peak = MINUS_INFINITY;
    total = 0.0;
    EACH(band, BANDS) EACH(word, 4) sums[band][word] = SUMS(0.0);
    [[dont_unroll]] for (int step = part; step < STEPS; step += PARTS) {
        find_scores(step);
        if (step + PARTS < STEPS) fetch_keys(step + PARTS);
        follow_peak();
        add_values(step);
        if (step + PARTS < STEPS) fetch_values(step + PARTS);
    }
    post();
    finish();
}
