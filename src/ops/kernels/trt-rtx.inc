R"(
[read: the ONNX parser of TensorRT-RTX 1.7.1, and the provider's source]
kernel com.microsoft.BiasAdd 1- none
kernel com.microsoft.BiasGelu 1- none
kernel com.microsoft.BiasSplitGelu 1- none
kernel com.microsoft.DynamicQuantizeMatMul 1- none
kernel com.microsoft.EmbedLayerNormalization 1- none
kernel com.microsoft.FastGelu 1- none
kernel com.microsoft.FusedMatMul 1- none
kernel com.microsoft.GatherBlockQuantized 1- none
kernel com.microsoft.GroupNorm 1- none
kernel com.microsoft.MatMulIntegerToFloat 1- none
kernel com.microsoft.MoE 1- none
kernel com.microsoft.PackedMultiHeadAttention 1- none
kernel com.microsoft.QuickGelu 1- none
kernel com.microsoft.RotaryEmbedding 1- none
kernel com.microsoft.SkipGroupNorm 1- none
kernel com.microsoft.SkipLayerNormalization 1- none
form com.microsoft.GroupQueryAttention head_sink+!rotation on_cpu
form com.microsoft.MultiHeadAttention attention_bias on_cpu
form com.microsoft.MultiHeadAttention keys_by_head on_cpu
form com.microsoft.MultiHeadAttention past on_cpu
form com.microsoft.MatMulNBits 2_bits on_cpu

[read: what the model builder of ONNX Runtime GenAI 0.18 never gives this provider]
form DequantizeLinear 8_bits on_cpu
form DequantizeLinear zero_points on_cpu
form com.microsoft.GroupQueryAttention attention_bias on_cpu
form com.microsoft.GroupQueryAttention borrowed_cache on_cpu
form com.microsoft.GroupQueryAttention window_cache on_cpu

[read: the schemas of ONNX Runtime 1.32.0]
form com.microsoft.GroupQueryAttention head_norms on_cpu
form com.microsoft.GroupQueryAttention query_seqlens on_cpu
)"
