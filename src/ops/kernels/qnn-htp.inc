R"(
[read: Olive's QNN profile]
kernel com.microsoft.GatherBlockQuantized 1- none
kernel com.microsoft.MoE 1- none
kernel com.microsoft.QMoE 1- none
form com.microsoft.MatMulNBits partial_block on_cpu
form com.microsoft.GroupQueryAttention attention_bias on_cpu
form com.microsoft.GroupQueryAttention borrowed_cache on_cpu
form com.microsoft.GroupQueryAttention head_norms on_cpu
form com.microsoft.GroupQueryAttention query_seqlens on_cpu
)"
