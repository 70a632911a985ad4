R"(
# What the qnn profile has on the NPU, beyond qnn-htp.inc. It takes the provider option op_affinity.
[run: ONNX Runtime 1.32.0, QNN plugin 2.7.0]
kernel com.microsoft.GroupQueryAttention 1- float float16
form com.microsoft.GroupQueryAttention packed_qkv runs
form com.microsoft.GroupQueryAttention rotation runs
form com.microsoft.GroupQueryAttention rotation+interleaved on_cpu
form com.microsoft.GroupQueryAttention rotation+partial_rotation miscomputes
form com.microsoft.GroupQueryAttention rotation+position_ids on_cpu
form com.microsoft.GroupQueryAttention attention_bias on_cpu
form com.microsoft.GroupQueryAttention head_sink on_cpu
form com.microsoft.GroupQueryAttention not_causal miscomputes
form com.microsoft.GroupQueryAttention smooth_softmax on_cpu
form com.microsoft.GroupQueryAttention softcap on_cpu
form com.microsoft.GroupQueryAttention window on_cpu

[run: QNN plugin 2.7.0, where it ends the process]
form com.microsoft.GroupQueryAttention empty_past fails

[read: the source of the QNN plugin]
form com.microsoft.GroupQueryAttention borrowed_cache on_cpu
form com.microsoft.GroupQueryAttention head_norms on_cpu
form com.microsoft.GroupQueryAttention quantized_cache on_cpu
form com.microsoft.GroupQueryAttention query_seqlens on_cpu
)"
