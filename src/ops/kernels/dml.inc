R"(
[read: the kernels that ONNX Runtime 1.24.4 registers]
kernel Abs 6- float float16 int8 int32 int64
kernel Acos 7-21 float float16
kernel Acos 22- none
kernel Acosh 9-21 float float16
kernel Acosh 22- none
kernel Add 7-13 float float16 int32 int64
kernel Add 14- float float16 int8 uint8 int32 int64
kernel AffineGrid 20- none
kernel And 7- bool
kernel ArgMax 1- float float16 int8 uint8 int32 int64
kernel ArgMin 1- float float16 int8 uint8 int32 int64
kernel Asin 7-21 float float16
kernel Asin 22- none
kernel Asinh 9-21 float float16
kernel Asinh 22- none
kernel Atan 7-21 float float16
kernel Atan 22- none
kernel Atanh 9-21 float float16
kernel Atanh 22- none
kernel Attention 23- none
kernel AveragePool 7-21 float float16
kernel AveragePool 22- none
kernel BatchNormalization 7- float float16
kernel Bernoulli 22- none
kernel BitCast 26- none
kernel BitShift 11-27 uint8
kernel BitShift 28- none
kernel BitwiseAnd 18- int8 uint8 int32 int64
kernel BitwiseNot 18- int8 uint8 int32 int64
kernel BitwiseOr 18- int8 uint8 int32 int64
kernel BitwiseXor 18- int8 uint8 int32 int64
kernel BlackmanWindow 17- none
kernel Cast 6-22 float float16 double int8 uint8 int32 int64 bool
kernel Cast 23- none
kernel CastLike 15-22 float float16 double int8 uint8 int32 int64 bool
kernel CastLike 23- none
kernel CausalConvWithState 27- none
kernel Ceil 6- float float16
kernel Celu 12-27 float
kernel Celu 28- none
kernel Clip 6-11 float float16
kernel Clip 12- float float16 int8 uint8 int32 int64
kernel Col2Im 18- float float16 double int8 uint8 int32 int64 bool
kernel Compress 9- none
kernel Concat 4- float float16 double int8 uint8 int32 int64 bool
kernel ConstantOfShape 9-19 int64
kernel ConstantOfShape 20-20 none
kernel ConstantOfShape 21-22 int64
kernel ConstantOfShape 23- none
kernel Conv 1-21 float float16
kernel Conv 22- none
kernel ConvInteger 10- int8 uint8
kernel ConvTranspose 1-21 float float16
kernel ConvTranspose 22- none
kernel Cos 7-21 float float16
kernel Cos 22- none
kernel Cosh 9-21 float float16
kernel Cosh 22- none
kernel CumProd 26- none
kernel CumSum 11-13 float int32 int64
kernel CumSum 14- float float16 int32 int64
kernel DFT 17- none
kernel DeformConv 19- none
kernel DepthToSpace 1-27 float float16 double int8 uint8 int32 int64 bool
kernel DepthToSpace 28- none
kernel DequantizeLinear 10-20 int8 uint8 int32
kernel DequantizeLinear 21-22 int8 uint8
kernel DequantizeLinear 23- none
kernel Det 11- none
kernel Div 7-13 float float16 int32 int64
kernel Div 14- float float16 int8 uint8 int32 int64
kernel Dropout 7-9 float float16
kernel Dropout 10- none
kernel DynamicQuantizeLinear 11- float
kernel Einsum 12-27 float float16
kernel Einsum 28- none
kernel Elu 6-21 float float16
kernel Elu 22- none
kernel Equal 7-10 none
kernel Equal 11- float float16 int8 uint8 int32 int64
kernel Erf 9- float float16
kernel Exp 6- float float16
kernel Expand 8- float float16 double int8 uint8 int32 int64 bool
kernel EyeLike 9-21 float float16 double int8 uint8 int32 int64 bool
kernel EyeLike 22- none
kernel Flatten 1-8 float float16 double
kernel Flatten 9-22 float float16 double int8 uint8 int32 int64 bool
kernel Flatten 23- none
kernel Floor 6- float float16
kernel GRU 7-21 float float16
kernel GRU 22- none
kernel Gather 1- float float16 double int8 uint8 int32 int64 bool
kernel GatherElements 11- float float16 double int8 uint8 int32 int64 bool
kernel GatherND 11- float float16 double int8 uint8 int32 int64 bool
kernel Gelu 20- none
kernel Gemm 7- float float16
kernel GlobalAveragePool 1-21 float float16
kernel GlobalAveragePool 22- none
kernel GlobalLpPool 2-21 float float16
kernel GlobalLpPool 22- none
kernel GlobalMaxPool 1-21 float float16
kernel GlobalMaxPool 22- none
kernel Greater 7-8 float float16
kernel Greater 9- float float16 int8 uint8 int32 int64
kernel GreaterOrEqual 12- float float16 int8 uint8 int32 int64
kernel GridSample 16- none
kernel HammingWindow 17- none
kernel HannWindow 17- none
kernel HardSigmoid 6-21 float float16
kernel HardSigmoid 22- none
kernel Hardmax 1- float float16
kernel Identity 1-22 float float16 double int8 uint8 int32 int64 bool
kernel Identity 23- none
kernel If 1- none
kernel ImageDecoder 20- none
kernel InstanceNormalization 6-21 float float16
kernel InstanceNormalization 22- none
kernel IsInf 10- float
kernel IsNaN 9- float float16
kernel LRN 1- float float16
kernel LSTM 7-21 float float16
kernel LSTM 22- none
kernel LayerNormalization 1- float float16
kernel LeakyRelu 6- float float16
kernel Less 7-8 float float16
kernel Less 9- float float16 int8 uint8 int32 int64
kernel LessOrEqual 12- float float16 int8 uint8 int32 int64
kernel LinearAttention 27- none
kernel Log 6- float float16
kernel LogSoftmax 1- float float16
kernel Loop 1- none
kernel LpNormalization 1-21 float float16
kernel LpNormalization 22- none
kernel LpPool 2-21 float float16
kernel LpPool 22- none
kernel MatMul 1- float float16
kernel MatMulInteger 10- int8 uint8
kernel Max 6-11 float float16
kernel Max 12- float float16 int8 uint8 int32 int64
kernel MaxPool 1-11 float float16
kernel MaxPool 12-21 float float16 int8 uint8
kernel MaxPool 22- none
kernel MaxRoiPool 1-21 float float16
kernel MaxRoiPool 22- none
kernel MaxUnpool 9-21 float float16
kernel MaxUnpool 22- none
kernel Mean 6- float float16
kernel MeanVarianceNormalization 1- float float16
kernel MelWeightMatrix 17- none
kernel Min 6-11 float float16
kernel Min 12- float float16 int8 uint8 int32 int64
kernel Mod 10-27 float float16 int8 uint8 int32
kernel Mod 28- none
kernel Mul 7-13 float float16 int32 int64
kernel Mul 14- float float16 int8 uint8 int32 int64
kernel Multinomial 7- none
kernel Neg 6- float float16 int8 int32 int64
kernel NonMaxSuppression 10- none
kernel NonZero 9- float float16 int8 uint8 int32 bool
kernel Not 1- bool
kernel OneHot 9-27 int32 int64
kernel OneHot 28- none
kernel Optional 15- none
kernel OptionalGetElement 18- none
kernel OptionalHasElement 18- none
kernel Or 7- bool
kernel PRelu 7-8 float float16
kernel PRelu 9- float float16 int32
kernel Pad 2-10 float float16 double
kernel Pad 11-12 float float16 double int8 uint8 int32 int64
kernel Pad 13-22 float float16 double int8 uint8 int32 int64 bool
kernel Pad 23- none
kernel Pow 7-11 float float16
kernel Pow 12- float float16 int32
kernel QLinearConv 10- int8 uint8
kernel QLinearMatMul 10- int8 uint8
kernel QuantizeLinear 10-18 float int32
kernel QuantizeLinear 19-20 float float16 int32
kernel QuantizeLinear 21-22 float float16
kernel QuantizeLinear 23- none
kernel RMSNormalization 23- none
kernel RNN 7-21 float float16
kernel RNN 22- none
kernel RandomNormalLike 1- none
kernel RandomUniformLike 1- none
kernel Range 11-26 float int32 int64
kernel Range 27- none
kernel Reciprocal 6- float float16
kernel ReduceL1 1- float float16 int32 int64
kernel ReduceL2 1-17 float float16
kernel ReduceL2 18- float float16 int32 int64
kernel ReduceLogSum 1-17 float float16
kernel ReduceLogSum 18-27 float float16 int32 int64
kernel ReduceLogSum 28- none
kernel ReduceLogSumExp 1-17 float float16
kernel ReduceLogSumExp 18-27 float float16 int32 int64
kernel ReduceLogSumExp 28- none
kernel ReduceMax 1-11 float float16
kernel ReduceMax 12-17 float float16 int8 uint8 int32 int64
kernel ReduceMax 18-19 float float16 int32 int64
kernel ReduceMax 20- float float16 double int8 uint8 int32 int64 bool
kernel ReduceMean 1-17 float float16
kernel ReduceMean 18- float float16 int32 int64
kernel ReduceMin 1-11 float float16
kernel ReduceMin 12-17 float float16 int8 uint8 int32 int64
kernel ReduceMin 18-19 float float16 int32 int64
kernel ReduceMin 20- float float16 double int8 uint8 int32 int64 bool
kernel ReduceProd 1- float float16 int32 int64
kernel ReduceSum 1- float float16 int32 int64
kernel ReduceSumSquare 1- float float16 int32 int64
kernel Relu 6-13 float float16
kernel Relu 14- float float16 int8 int32
kernel Reshape 5-22 float float16 double int8 uint8 int32 int64 bool
kernel Reshape 23- none
kernel Resize 10-10 float float16
kernel Resize 11- float float16 int8 uint8
kernel ReverseSequence 10-27 float float16 double int8 uint8 int32 int64 bool
kernel ReverseSequence 28- none
kernel RoiAlign 10-21 float float16
kernel RoiAlign 22- none
kernel RotaryEmbedding 23- none
kernel Round 11-21 float float16
kernel Round 22- none
kernel STFT 17- none
kernel Scan 8- none
kernel Scatter 9-10 float float16 double int8 uint8 int32 int64 bool
kernel ScatterElements 11-17 float float16 double int8 uint8 int32 int64 bool
kernel ScatterElements 18- none
kernel ScatterND 11-17 float float16 double int8 uint8 int32 int64 bool
kernel ScatterND 18- none
kernel Selu 6-21 float float16
kernel Selu 22- none
kernel SequenceConstruct 11- none
kernel Shape 1-22 float float16 double int8 uint8 int32 int64 bool
kernel Shape 23- none
kernel Shrink 9- float float16 int8 uint8 int32
kernel Sigmoid 6- float float16
kernel Sign 9- float float16 int8 uint8 int32 int64
kernel SimplifiedLayerNormalization 1- float float16
kernel Sin 7-21 float float16
kernel Sin 22- none
kernel Sinh 9-21 float float16
kernel Sinh 22- none
kernel Size 1-22 float float16 double int8 uint8 int32 int64 bool
kernel Size 23- none
kernel Slice 1- float float16 double int8 uint8 int32 int64 bool
kernel Softmax 1- float float16
kernel Softplus 1-21 float float16
kernel Softplus 22- none
kernel Softsign 1-21 float float16
kernel Softsign 22- none
kernel SpaceToDepth 1-27 float float16 double int8 uint8 int32 int64 bool
kernel SpaceToDepth 28- none
kernel Split 2- float float16 double int8 uint8 int32 int64 bool
kernel SplitToSequence 11- none
kernel Sqrt 6- float float16
kernel Squeeze 1-22 float float16 double int8 uint8 int32 int64 bool
kernel Squeeze 23- none
kernel Sub 7-13 float float16 int32 int64
kernel Sub 14- float float16 int8 uint8 int32 int64
kernel Sum 6- float float16
kernel SwiGLU 28- none
kernel Swish 24- none
kernel Tan 7-21 float float16
kernel Tan 22- none
kernel Tanh 6- float float16
kernel TensorScatter 24- none
kernel TfIdfVectorizer 9- none
kernel ThresholdedRelu 1-21 float float16
kernel ThresholdedRelu 22- none
kernel Tile 6- float float16 double int8 uint8 int32 int64 bool
kernel TopK 1-10 float float16
kernel TopK 11-23 float float16 int8 uint8 int32 int64
kernel TopK 24- none
kernel Transpose 1-22 float float16 double int8 uint8 int32 int64 bool
kernel Transpose 23- none
kernel Trilu 14- float float16 double int8 uint8 int32 int64 bool
kernel Unique 11- none
kernel Unsqueeze 1-22 float float16 double int8 uint8 int32 int64 bool
kernel Unsqueeze 23- none
kernel Upsample 7-9 float float16
kernel Where 9- float float16 double int8 uint8 int32 int64 bool
kernel Xor 7- bool
kernel com.microsoft.Attention 1- float float16
kernel com.microsoft.BiasAdd 1- float float16
kernel com.microsoft.BiasGelu 1- float float16
kernel com.microsoft.BiasSplitGelu 1- float float16
kernel com.microsoft.CausalConvWithState 1- none
kernel com.microsoft.DynamicQuantizeMatMul 1- float
kernel com.microsoft.EmbedLayerNormalization 1- int32
kernel com.microsoft.FastGelu 1- float float16
kernel com.microsoft.FusedMatMul 1- float float16
kernel com.microsoft.GatherBlockQuantized 1- none
kernel com.microsoft.Gelu 1- float float16
kernel com.microsoft.GroupNorm 1- float float16
kernel com.microsoft.GroupQueryAttention 1- float float16
kernel com.microsoft.LinearAttention 1- none
kernel com.microsoft.MatMulIntegerToFloat 1- int8 uint8
kernel com.microsoft.MatMulNBits 1- float float16
kernel com.microsoft.MoE 1- none
kernel com.microsoft.MultiHeadAttention 1- float float16
kernel com.microsoft.PackedMultiHeadAttention 1- none
kernel com.microsoft.QMoE 1- none
kernel com.microsoft.QuickGelu 1- float float16
kernel com.microsoft.RotaryEmbedding 1- float float16
kernel com.microsoft.SkipGroupNorm 1- none
kernel com.microsoft.SkipLayerNormalization 1- float float16
kernel com.microsoft.SkipSimplifiedLayerNormalization 1- float float16

[read: the source of the DirectML provider]
form com.microsoft.GroupQueryAttention rotation miscomputes
form com.microsoft.GroupQueryAttention softcap miscomputes
form com.microsoft.GroupQueryAttention window miscomputes
form com.microsoft.GroupQueryAttention attention_bias miscomputes
form com.microsoft.GroupQueryAttention head_sink miscomputes
form com.microsoft.GroupQueryAttention smooth_softmax miscomputes
form com.microsoft.GroupQueryAttention head_norms miscomputes
form com.microsoft.GroupQueryAttention query_seqlens miscomputes
form com.microsoft.GroupQueryAttention not_causal miscomputes
form com.microsoft.GroupQueryAttention window_cache miscomputes
form com.microsoft.GroupQueryAttention separate_buffers miscomputes
form com.microsoft.GroupQueryAttention packed_qkv fails
form com.microsoft.GroupQueryAttention borrowed_cache fails
form com.microsoft.GroupQueryAttention quantized_cache fails
form com.microsoft.MatMulNBits partial_block on_cpu
form com.microsoft.MultiHeadAttention attention_bias+broadcast_bias fails
form com.microsoft.SkipLayerNormalization broadcast_skip fails
form com.microsoft.SkipSimplifiedLayerNormalization broadcast_skip fails
)"
