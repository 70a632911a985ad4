R"(
# The GPU backend does not start without Qualcomm's driver.
[read: the source of the QNN plugin, and the messages in its library 2.7.0]
kernel RotaryEmbedding 1- none
kernel com.microsoft.BiasGelu 1- none
kernel com.microsoft.CausalConvWithState 1- none
kernel com.microsoft.FastGelu 1- none
kernel com.microsoft.LinearAttention 1- none
kernel com.microsoft.MoE 1- none
kernel com.microsoft.MultiHeadAttention 1- none
kernel com.microsoft.PackedMultiHeadAttention 1- none
kernel com.microsoft.QMoE 1- none
kernel com.microsoft.RotaryEmbedding 1- none
kernel com.microsoft.SkipLayerNormalization 1- none
form Attention boolean_mask on_cpu
form Attention real_keys on_cpu
form Attention softmax_precision on_cpu
form com.microsoft.GroupQueryAttention attention_bias on_cpu
form com.microsoft.GroupQueryAttention borrowed_cache on_cpu
form com.microsoft.GroupQueryAttention head_norms on_cpu
form com.microsoft.GroupQueryAttention head_sink on_cpu
form com.microsoft.GroupQueryAttention interleaved on_cpu
form com.microsoft.GroupQueryAttention quantized_cache on_cpu
form com.microsoft.GroupQueryAttention query_seqlens on_cpu
form com.microsoft.GroupQueryAttention smooth_softmax on_cpu
form com.microsoft.GroupQueryAttention softcap on_cpu
form com.microsoft.GroupQueryAttention window on_cpu

[read: Olive's QNN profile]
kernel com.microsoft.GatherBlockQuantized 1- none
form com.microsoft.MatMulNBits zero_points on_cpu
form com.microsoft.MatMulNBits 8_bits on_cpu
form com.microsoft.MatMulNBits partial_block on_cpu
)"
