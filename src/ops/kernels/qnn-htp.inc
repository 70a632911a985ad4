R"(
[run: ONNX Runtime 1.32.0, QNN plugin 2.7.0]
kernel * 1- none
kernel Abs 1- float float16 int32 int64
kernel Acos 1- none
kernel Add 1- float float16 int32 int64
kernel And 1- bool
kernel ArgMax 1- float float16 int32 int64
kernel ArgMin 1- float float16
kernel Asin 1- none
kernel Atan 1- float float16
kernel Attention 1- float float16
kernel AveragePool 1- float float16
kernel BatchNormalization 1- float float16
kernel Cast 1- float float16 uint8 int32 int64 bool
kernel CastLike 1- float float16 uint8 int32 int64 bool
kernel Ceil 1- float float16
kernel Celu 1- none
kernel Clip 1- float float16 int32 int64
kernel Concat 1- float float16 int32 int64 bool
kernel Conv 1- float float16
kernel ConvTranspose 1- float float16
kernel Cos 1- float float16
kernel Cosh 1- none
kernel CumSum 1- float float16 int32 int64
kernel DepthToSpace 1- float float16
kernel Div 1- float float16 int32 int64
kernel Einsum 1- float float16
kernel Elu 1- float float16
kernel Equal 1- float float16 int32 int64
kernel Erf 1- none
kernel Exp 1- float float16
kernel Expand 1- float float16 int32 int64 bool
kernel Flatten 1- float float16 uint8 int32 int64 bool
kernel Floor 1- float float16
kernel GRU 1- float float16
kernel Gather 1- float float16 int32 int64 bool
kernel GatherElements 1- float float16 int32 int64 bool
kernel GatherND 1- float float16 int32
kernel Gelu 1- float float16
kernel Gemm 1- float float16
kernel GlobalAveragePool 1- float float16
kernel GlobalMaxPool 1- float float16
kernel Greater 1- float float16 int32 int64
kernel GreaterOrEqual 1- float float16 int32 int64
kernel GridSample 1- float float16
kernel GroupNormalization 1- float float16
kernel HardSigmoid 1- float float16
kernel HardSwish 1- float float16
kernel Hardmax 1- none
kernel Identity 1- float float16 int32 int64 bool
kernel InstanceNormalization 1- float float16
kernel IsInf 1- none
kernel IsNaN 1- float float16
kernel LRN 1- float float16
kernel LSTM 1- float float16
kernel LayerNormalization 1- float float16
kernel LeakyRelu 1- float float16
kernel Less 1- float float16 int32 int64
kernel LessOrEqual 1- float float16 int32 int64
kernel Log 1- float float16
kernel LogSoftmax 1- float float16
kernel LpNormalization 1- float float16
kernel LpPool 1- float float16
kernel MatMul 1- float float16
kernel Max 1- float float16 int32 int64
kernel MaxPool 1- float float16
kernel Mean 1- float
kernel Min 1- float float16 int32 int64
kernel Mish 1- float float16
kernel Mod 1- int8 int32 int64
kernel Mul 1- float float16 int32 int64
kernel Neg 1- float float16
kernel Not 1- bool
kernel OneHot 1- float float16 int8 uint8 int32 int64 bool
kernel Or 1- bool
kernel PRelu 1- float float16
kernel Pad 1- float float16
kernel Pow 1- float float16
kernel RMSNormalization 1- float float16
kernel Reciprocal 1- float float16
kernel ReduceL1 1- float16
kernel ReduceL2 1- float float16
kernel ReduceLogSumExp 1- float float16
kernel ReduceMax 1- float float16 int32 int64
kernel ReduceMean 1- float float16
kernel ReduceMin 1- float float16 int32 int64
kernel ReduceProd 1- none
kernel ReduceSum 1- float float16 int32 int64
kernel ReduceSumSquare 1- float16
kernel Relu 1- float float16
kernel Reshape 1- float float16 uint8 int32 int64 bool
kernel Resize 1- float float16
kernel RotaryEmbedding 1- float float16
kernel Round 1- float float16
kernel ScatterElements 1- float float16 uint8 int32 int64
kernel ScatterND 1- float float16 int32 int64 bool
kernel Selu 1- float float16
kernel Shape 1- none
kernel Sigmoid 1- float float16
kernel Sign 1- float float16
kernel SimplifiedLayerNormalization 1- float float16
kernel Sin 1- float float16
kernel Sinh 1- none
kernel Slice 1- float float16 uint8 int32 int64 bool
kernel Softmax 1- float float16
kernel Softplus 1- float float16
kernel Softsign 1- none
kernel SpaceToDepth 1- float float16
kernel Split 1- float float16 int32 int64 bool
kernel Sqrt 1- float float16
kernel Squeeze 1- float float16 uint8 int32 int64 bool
kernel Sub 1- float float16 int32 int64
kernel Sum 1- float float16
kernel Tan 1- float float16
kernel Tanh 1- float float16
kernel ThresholdedRelu 1- float float16
kernel Tile 1- float float16 int32 int64 bool
kernel TopK 1- float float16 int32 int64
kernel Transpose 1- float float16 int32 bool
kernel Trilu 1- none
kernel Unsqueeze 1- float float16 uint8 int32 int64 bool
kernel Where 1- float float16 int32 int64
kernel Xor 1- bool
kernel com.microsoft.BiasGelu 1- none
kernel com.microsoft.FastGelu 1- float16
kernel com.microsoft.FusedMatMul 1- float float16
kernel com.microsoft.Gelu 1- float float16
kernel com.microsoft.MatMulNBits 1- float float16
kernel com.microsoft.MultiHeadAttention 1- none
kernel com.microsoft.QuickGelu 1- float float16
kernel com.microsoft.RotaryEmbedding 1- none
kernel com.microsoft.SkipLayerNormalization 1- none
kernel com.microsoft.SkipSimplifiedLayerNormalization 1- none
form * rank_6 on_cpu
form Attention boolean_mask on_cpu
form Attention integer_mask on_cpu
form Attention real_keys on_cpu
form Attention softmax_precision on_cpu
form Attention window miscomputes
form Cast to_double on_cpu
form Cast to_int8 on_cpu
form Cast to_int64+!from_wide_integers on_cpu
form Cast from_float16+to_bool on_cpu
form Cast from_uint8+to_float miscomputes
form Concat empty_part fails
form DequantizeLinear blocks on_cpu
form Gather five_axes fails
form GatherND batch_dims on_cpu
form LayerNormalization several_axes on_cpu
form Mod integers miscomputes
form Neg rank_5 on_cpu
form RMSNormalization rank_5 on_cpu
form RMSNormalization several_axes on_cpu
form SimplifiedLayerNormalization rank_5 on_cpu
form SimplifiedLayerNormalization several_axes on_cpu
form com.microsoft.MatMulNBits zero_points runs
form com.microsoft.MatMulNBits float_zero_points on_cpu
form com.microsoft.MatMulNBits g_idx on_cpu
form com.microsoft.MatMulNBits bias on_cpu
form com.microsoft.MatMulNBits 8_bits runs
form com.microsoft.MatMulNBits partial_block on_cpu
form com.microsoft.MatMulNBits not_rank_3 on_cpu

[run: QNN plugin 2.7.0, where it ends the process]
form Attention empty_past fails

[read: the builders in QNN plugin 2.7.0]
# The first two run as parts of the quantised operator between them.
kernel DequantizeLinear 1- int8 uint8 int32
kernel QuantizeLinear 1- float float16
kernel QLinearConv 1- int8 uint8
kernel QLinearMatMul 1- int8 uint8
kernel RoiAlign 1- float float16
kernel STFT 1- float float16
kernel Upsample 1- float float16
)"
