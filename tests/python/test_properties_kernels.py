"""Random attentions with sizes, layouts and masks of which the kernels refuse some.

Whatever is made of one must run where the original does, and agree with it at every position.
GRAFT_EXAMPLES raises the number of examples.
"""

import numpy as np
from support import assert_same, nodes_of
from test_properties_raising import F16, F32, Builder, check, for_random_graphs

RAISE = "FuseAttention(runtime_ops=true)"


class AttentionBuilder(Builder):
    def __init__(self, random, sizes):
        super().__init__(random, [14, 17, 23], sizes)
        self.dtype = self.pick(F32, F32, F16)
        self.heads, self.size = self.pick(1, 2, 4), self.pick(1, 3, 8, 8, 16, 24)
        self.value_size = self.pick(self.size, self.size, 5, 8)

    def heads_of(self, count, tokens, size, batch="B"):
        """[batch, count, tokens, size], from an input in either usual layout."""
        if self.chance(0.5):
            return self.input(self.dtype, [batch, count, tokens, size])
        merged = self.input(self.dtype, [batch, tokens, count * size])
        by_token = self.op("Reshape", merged, self.constant([0, 0, count, size]))
        return self.op("Transpose", by_token, perm=[0, 2, 1, 3])

    def flags(self, shape):
        """Mostly false, so that some queries see no key."""
        return self.op("Greater", self.input(F32, shape), self.constant(0.5, F32))

    def hide(self, scores, visible):
        low = self.constant(self.pick(-np.inf, np.finfo(self.dtype).min, -1e4), self.dtype)
        if self.chance(0.5):
            return self.op("Where", visible, scores, low)
        # In float16, a score that is added to a finite mask loses its digits on a GPU only.
        low = self.constant(-np.inf, F16) if self.dtype == F16 else low
        return self.op("Add", scores, self.op("Where", visible, self.constant(0, self.dtype), low))

    def attend(self, query, keys, values, mask):
        scores = self.op("MatMul", query, self.op("Transpose", keys, perm=[0, 1, 3, 2]))
        scores = self.op("Mul", scores, self.constant(self.size**-0.5, self.dtype))
        weights = self.op("Softmax", mask(scores))
        if self.chance(0.5):
            zero = self.constant(0, self.dtype)
            weights = self.op("Where", self.op("IsNaN", weights), zero, weights)
        return self.op("MatMul", weights, values)


def assert_close(expected, actual):
    """Beside -10000, a float32 score keeps only three decimals."""
    assert_same(*({k: v.astype(F16) for k, v in side.items()} for side in (expected, actual)))


@for_random_graphs
def test_any_sizes_and_any_shape_of_mask(random):
    b = AttentionBuilder(random, ({"B": 2, "S": 3, "T": 4}, {"B": 1, "S": 1, "T": 1}))
    keys = b.pick("S", "T")
    kv_heads, kv_batch = b.pick(1, b.heads), b.pick("B", "B", "B", 1)

    def mask(scores):
        shape = [b.pick(1, size) for size in ("B", b.heads, "S", keys)][b.pick(0, 0, 1, 2, 3, 4) :]
        if b.chance(0.3):
            return b.op("Add", scores, b.input(b.dtype, shape))
        return b.hide(scores, b.flags(shape)) if b.chance(0.8) else scores

    y = b.attend(
        b.heads_of(b.heads, "S", b.size),
        b.heads_of(kv_heads, keys, b.size, kv_batch),
        b.heads_of(kv_heads, keys, b.value_size, kv_batch),
        mask,
    )
    after = check(b, b.model(y), [RAISE], assert_close)
    assert kv_batch == 1 or not nodes_of(after, "Softmax")


@for_random_graphs
def test_any_fixed_sizes_of_a_cached_attention(random):
    batch, new, past = (random.choice(sizes) for sizes in ([1, 2], [1, 3], [1, 2]))
    b = AttentionBuilder(random, ({},))
    kv_heads = b.pick(1, b.heads)
    keys, values = (
        b.op(
            "Concat",
            b.input(b.dtype, [batch, kv_heads, past, size]),
            b.heads_of(kv_heads, new, size, batch),
            axis=2,
        )
        for size in (b.size, b.value_size)
    )
    causal = b.constant(np.tri(new, past + new, past), np.bool_)
    query = b.heads_of(b.heads, new, b.size, batch)
    y = b.attend(query, keys, values, lambda scores: b.hide(scores, causal))
    surgeons = [RAISE] * b.chance(0.5) + ["AttentionToGroupQueryAttention"]
    after = check(b, b.model(y, keys, values), surgeons)
    fits = b.size == b.value_size and b.size % 8 == 0 and (batch, new) != (2, 3)
    assert len(nodes_of(after, "GroupQueryAttention")) == fits
