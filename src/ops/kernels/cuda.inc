R"(
[read: the kernels that ONNX Runtime 1.32.0 registers]
kernel Abs 6-12 float float16 double int8 uint8 int32 int64
kernel Abs 13- float float16 bfloat16 double int8 uint8 int32 int64
kernel Acos 7- none
kernel Acosh 9- none
kernel Add 7-12 float float16 double int32 int64
kernel Add 13-13 float float16 bfloat16 double int32 int64
kernel Add 14- float float16 bfloat16 double int8 uint8 int32 int64
kernel AffineGrid 20- none
kernel And 7- bool
kernel ArgMax 1-12 float float16 double
kernel ArgMax 13- float float16 bfloat16 double
kernel ArgMin 1-12 float float16 double
kernel ArgMin 13- float float16 bfloat16 double
kernel Asin 7- none
kernel Asinh 9- none
kernel Atan 7- none
kernel Atanh 9- none
kernel Attention 23-24 float float16 bfloat16
kernel AveragePool 7-21 float float16 double
kernel AveragePool 22- float float16 bfloat16 double
kernel BatchNormalization 7- float float16 double
kernel Bernoulli 22- none
kernel BitCast 26- none
kernel BitShift 11-27 uint8
kernel BitShift 28- int8 uint8 int32 int64
kernel BitwiseAnd 18- int8 uint8 int32 int64
kernel BitwiseNot 18- int8 uint8 int32 int64
kernel BitwiseOr 18- int8 uint8 int32 int64
kernel BitwiseXor 18- int8 uint8 int32 int64
kernel BlackmanWindow 17- none
kernel Cast 6-12 float float16 double int8 uint8 int32 int64 bool
kernel Cast 13- float float16 bfloat16 double int8 uint8 int32 int64 bool
kernel CausalConvWithState 27- none
kernel Ceil 6- float float16 double
kernel Celu 12- none
kernel Clip 6-11 float
kernel Clip 12- float float16 double int8 uint8 int64
kernel Col2Im 18- none
kernel Compress 9-27 float float16 double int8 uint8 int32 int64 bool
kernel Compress 28- float float16 bfloat16 double int8 uint8 int32 int64 bool
kernel Concat 4-12 float float16 double int8 uint8 int32 int64 bool
kernel Concat 13- float float16 bfloat16 double int8 uint8 int32 int64 bool
kernel ConstantOfShape 9- int64
kernel Conv 1-21 float float16 double
kernel Conv 22- float float16 bfloat16 double
kernel ConvInteger 10- none
kernel ConvTranspose 1- float float16 double
kernel Cos 7-21 float float16 double
kernel Cos 22- float float16 bfloat16 double
kernel Cosh 9- none
kernel CumProd 26- none
kernel CumSum 11-13 float double int32 int64
kernel CumSum 14- float float16 double int32 int64
kernel DFT 17- none
kernel DeformConv 19-21 float float16 double
kernel DeformConv 22- float float16 bfloat16 double
kernel DepthToSpace 1- float float16 double
kernel DequantizeLinear 10-27 int8 uint8
kernel DequantizeLinear 28- none
kernel Det 11- none
kernel Div 7-12 float float16 double int32 int64
kernel Div 13-13 float float16 bfloat16 double int32 int64
kernel Div 14- float float16 bfloat16 double int8 uint8 int32 int64
kernel Dropout 7-12 float float16 double
kernel Dropout 13-21 float float16 bfloat16 double
kernel Dropout 22- none
kernel DynamicQuantizeLinear 11- none
kernel Einsum 12- float float16 double
kernel Elu 6-21 float float16 double
kernel Elu 22- none
kernel Equal 7-10 int32 int64 bool
kernel Equal 11- float float16 double int32 int64 bool
kernel Erf 9-12 float float16 double
kernel Erf 13- float float16 bfloat16 double
kernel Exp 6-12 float float16 double
kernel Exp 13- float float16 bfloat16 double
kernel Expand 8-12 float float16 double int8 uint8 int32 int64 bool
kernel Expand 13- float float16 bfloat16 double int8 uint8 int32 int64 bool
kernel EyeLike 9-21 float double int32 int64
kernel EyeLike 22- none
kernel Flatten 1-8 float float16 double
kernel Flatten 9-12 float float16 double int8 uint8 int32 int64 bool
kernel Flatten 13- float float16 bfloat16 double int8 uint8 int32 int64 bool
kernel Floor 6- float float16 double
kernel GRU 7- float float16 double
kernel Gather 1-12 float float16 double int8 uint8 int32 int64 bool
kernel Gather 13- float float16 bfloat16 double int8 uint8 int32 int64 bool
kernel GatherElements 11-12 float float16 double int8 uint8 int32 int64 bool
kernel GatherElements 13- float float16 bfloat16 double int8 uint8 int32 int64 bool
kernel GatherND 11-12 float float16 double int64 bool
kernel GatherND 13- float float16 bfloat16 double int64 bool
kernel Gelu 20- float float16 bfloat16 double
kernel Gemm 7-12 float float16 double
kernel Gemm 13- float float16 bfloat16 double
kernel GlobalAveragePool 1- float float16 double
kernel GlobalLpPool 2- none
kernel GlobalMaxPool 1- float float16 double
kernel Greater 7-8 float float16 double
kernel Greater 9- float float16 double int32 int64
kernel GreaterOrEqual 12- float float16 double int32 int64
kernel GridSample 16- float
kernel HammingWindow 17- none
kernel HannWindow 17- none
kernel HardSigmoid 6-21 float float16 double
kernel HardSigmoid 22- float float16 bfloat16 double
kernel HardSwish 14-21 float float16 double
kernel HardSwish 22- float float16 bfloat16 double
kernel Hardmax 1- none
kernel Identity 1-12 float float16 double int8 uint8 int32 int64 bool
kernel Identity 13- float float16 bfloat16 double int8 uint8 int32 int64 bool
kernel If 1- bool
kernel ImageDecoder 20- none
kernel InstanceNormalization 6-21 float float16 double
kernel InstanceNormalization 22- none
kernel IsInf 10-19 float double
kernel IsInf 20- float float16 bfloat16 double
kernel IsNaN 9-12 float float16 double
kernel IsNaN 13- float float16 bfloat16 double
kernel LRN 1- float float16 double
kernel LSTM 7- float float16 double
kernel LayerNormalization 1- float float16 bfloat16 double
kernel LeakyRelu 6- float float16 double
kernel Less 7-8 float float16 double
kernel Less 9- float float16 double int32 int64
kernel LessOrEqual 12- float float16 double int32 int64
kernel LinearAttention 27- none
kernel Log 6- float float16 double
kernel LogSoftmax 1- float float16 double
kernel Loop 1- int64
kernel LpNormalization 1-21 float float16
kernel LpNormalization 22- float float16 bfloat16
kernel LpPool 2- none
kernel MatMul 1-12 float float16 double
kernel MatMul 13- float float16 bfloat16 double
kernel MatMulInteger 10- int8
kernel Max 6-11 float float16 double
kernel Max 12-12 float float16 double int32 int64
kernel Max 13- float float16 bfloat16 double int32 int64
kernel MaxPool 1-11 float float16 double
kernel MaxPool 12-21 float float16 double int8 uint8
kernel MaxPool 22- none
kernel MaxRoiPool 1- none
kernel MaxUnpool 9- none
kernel Mean 6- none
kernel MeanVarianceNormalization 1- none
kernel MelWeightMatrix 17- none
kernel Min 6-11 float float16 double
kernel Min 12-12 float float16 double int32 int64
kernel Min 13- float float16 bfloat16 double int32 int64
kernel Mod 10-12 float float16 double int32 int64
kernel Mod 13- float float16 bfloat16 double int32 int64
kernel Mul 7-12 float float16 double int32 int64
kernel Mul 13-13 float float16 bfloat16 double int32 int64
kernel Mul 14- float float16 bfloat16 double int8 uint8 int32 int64
kernel Multinomial 7- none
kernel Neg 6-12 float float16 double int8 int32 int64
kernel Neg 13- float float16 bfloat16 double int8 int32 int64
kernel NonMaxSuppression 10- float
kernel NonZero 9- float float16 uint8 int32 int64 bool
kernel Not 1- bool
kernel OneHot 9-10 none
kernel OneHot 11- int32 int64
kernel Optional 15- none
kernel OptionalGetElement 18- none
kernel OptionalHasElement 18- none
kernel Or 7- bool
kernel PRelu 7- float float16 double
kernel Pad 2-12 float float16 double
kernel Pad 13- float float16 bfloat16 double bool
kernel Pow 7-11 float float16 double
kernel Pow 12-12 float float16 double int32 int64
kernel Pow 13- float float16 bfloat16 double int32 int64
kernel QLinearConv 10- none
kernel QLinearMatMul 10- none
kernel QuantizeLinear 10-18 float
kernel QuantizeLinear 19-27 float float16
kernel QuantizeLinear 28- none
kernel RMSNormalization 23- float float16 bfloat16 double
kernel RNN 7- float float16 double
kernel RandomNormalLike 1-21 float float16 double int8 uint8 int32 int64 bool
kernel RandomNormalLike 22- float float16 bfloat16 double int8 uint8 int32 int64 bool
kernel RandomUniformLike 1-21 float float16 double int8 uint8 int32 int64 bool
kernel RandomUniformLike 22- float float16 bfloat16 double int8 uint8 int32 int64 bool
kernel Range 11- float double int32 int64
kernel Reciprocal 6- float float16 double
kernel ReduceL1 1- float float16 double int32
kernel ReduceL2 1- float float16 double int32
kernel ReduceLogSum 1-27 float float16 double
kernel ReduceLogSumExp 1-27 float float16 double
kernel ReduceMax 1-11 float float16 double int32 int64
kernel ReduceMax 12- float float16 double int8 uint8 int32 int64
kernel ReduceMean 1-12 float float16 double int32
kernel ReduceMean 13- float float16 bfloat16 double int32
kernel ReduceMin 1-11 float float16 double int32 int64
kernel ReduceMin 12- float float16 double int8 uint8 int32 int64
kernel ReduceProd 1- float float16 double int32
kernel ReduceSum 1-12 float float16 double int32 int64
kernel ReduceSum 13- float float16 bfloat16 double int32 int64
kernel ReduceSumSquare 1- float float16 double
kernel Relu 6-12 float float16 double
kernel Relu 13- float float16 bfloat16 double
kernel Reshape 5-12 float float16 double int8 uint8 int32 int64 bool
kernel Reshape 13- float float16 bfloat16 double int8 uint8 int32 int64 bool
kernel Resize 10- float float16 double uint8 int32
kernel ReverseSequence 10-27 float float16 double int8 uint8 int32 int64 bool
kernel ReverseSequence 28- float float16 bfloat16 double int8 uint8 int32 int64 bool
kernel RoiAlign 10-15 float double
kernel RoiAlign 16-21 float float16 double
kernel RoiAlign 22- float float16 bfloat16 double
kernel RotaryEmbedding 23- float float16 bfloat16
kernel Round 11- float float16 double
kernel STFT 17- none
kernel Scan 8-8 int64
kernel Scan 9-15 float float16 double int8 uint8 int32 int64 bool
kernel Scan 16- float float16 bfloat16 double int8 uint8 int32 int64 bool
kernel Scatter 9-10 float float16 double int8 uint8 int32 int64 bool
kernel ScatterElements 11-12 float float16 double int8 uint8 int32 int64 bool
kernel ScatterElements 13- float float16 bfloat16 double int8 uint8 int32 int64 bool
kernel ScatterND 11-12 float float16 double int8 uint8 int32 int64 bool
kernel ScatterND 13- float float16 bfloat16 double int8 uint8 int32 int64 bool
kernel Selu 6-21 float float16 double
kernel Selu 22- none
kernel SequenceConstruct 11- float float16 double int8 uint8 int32 int64 bool
kernel Shape 1-12 float float16 double int8 uint8 int32 int64 bool
kernel Shape 13- float float16 bfloat16 double int8 uint8 int32 int64 bool
kernel Shrink 9- float float16 double int8 uint8 int32 int64
kernel Sigmoid 6-12 float float16 double
kernel Sigmoid 13- float float16 bfloat16 double
kernel Sign 9-12 none
kernel Sign 13- float float16 bfloat16 double int8 uint8 int32 int64
kernel SimplifiedLayerNormalization 1- float float16 bfloat16 double
kernel Sin 7-21 float float16 double
kernel Sin 22- float float16 bfloat16 double
kernel Sinh 9- none
kernel Size 1-12 float float16 double int8 uint8 int32 int64 bool
kernel Size 13- float float16 bfloat16 double int8 uint8 int32 int64 bool
kernel Slice 1-12 float float16 double int8 uint8 int32 int64 bool
kernel Slice 13- float float16 bfloat16 double int8 uint8 int32 int64 bool
kernel Softmax 1-12 float float16 double
kernel Softmax 13- float float16 bfloat16 double
kernel Softplus 1-21 float float16 double
kernel Softplus 22- float float16 bfloat16 double
kernel Softsign 1-21 float float16 double
kernel Softsign 22- float float16 bfloat16 double
kernel SpaceToDepth 1- float float16 double
kernel Split 2-12 float float16 double int8 uint8 int32 int64 bool
kernel Split 13- float float16 bfloat16 double int8 uint8 int32 int64 bool
kernel SplitToSequence 11- none
kernel Sqrt 6-12 float float16 double
kernel Sqrt 13- float float16 bfloat16 double
kernel Squeeze 1-12 float float16 double int8 uint8 int32 int64 bool
kernel Squeeze 13- float float16 bfloat16 double int8 uint8 int32 int64 bool
kernel Sub 7-12 float float16 double int32 int64
kernel Sub 13-13 float float16 bfloat16 double int32 int64
kernel Sub 14- float float16 bfloat16 double int8 uint8 int32 int64
kernel Sum 6-12 float float16 double
kernel Sum 13- float float16 bfloat16 double
kernel SwiGLU 28- none
kernel Tan 7- none
kernel Tanh 6-12 float float16 double
kernel Tanh 13- float float16 bfloat16 double
kernel TensorScatter 24- float float16 bfloat16 double int8 uint8 int32 int64 bool
kernel TfIdfVectorizer 9- none
kernel ThresholdedRelu 1-21 float float16 double
kernel ThresholdedRelu 22- none
kernel Tile 6-12 float float16 double int32 int64
kernel Tile 13- float float16 bfloat16 double int32 int64
kernel TopK 1-10 float float16 double
kernel TopK 11-23 float float16 double int8 uint8 int32 int64
kernel TopK 24- float float16 bfloat16 double int8 uint8 int32 int64
kernel Transpose 1-12 float float16 double int8 uint8 int32 int64 bool
kernel Transpose 13- float float16 bfloat16 double int8 uint8 int32 int64 bool
kernel Trilu 14- float float16 bfloat16 double int8 uint8 int32 int64 bool
kernel Unique 11- none
kernel Unsqueeze 1-12 float float16 double int8 uint8 int32 int64 bool
kernel Unsqueeze 13- float float16 bfloat16 double int8 uint8 int32 int64 bool
kernel Upsample 7-9 float float16 double uint8 int32
kernel Where 9-15 float float16 double uint8 int32 int64
kernel Where 16- float float16 bfloat16 double uint8 int32 int64
kernel Xor 7- bool
kernel com.microsoft.Attention 1- float float16 bfloat16
kernel com.microsoft.BiasAdd 1- float float16
kernel com.microsoft.BiasGelu 1- float float16 bfloat16 double
kernel com.microsoft.BiasSplitGelu 1- float float16
kernel com.microsoft.CausalConvWithState 1- float float16 bfloat16
kernel com.microsoft.DynamicQuantizeMatMul 1- none
kernel com.microsoft.EmbedLayerNormalization 1- int32
kernel com.microsoft.FastGelu 1- float float16 bfloat16 double
kernel com.microsoft.FusedMatMul 1- float float16 bfloat16 double
kernel com.microsoft.GatherBlockQuantized 1- uint8
kernel com.microsoft.Gelu 1- float float16 bfloat16 double
kernel com.microsoft.GroupNorm 1- float float16
kernel com.microsoft.GroupQueryAttention 1- float16 bfloat16
kernel com.microsoft.LinearAttention 1- float float16 bfloat16
kernel com.microsoft.MatMulIntegerToFloat 1- none
kernel com.microsoft.MatMulNBits 1- float float16 bfloat16
kernel com.microsoft.MoE 1- float float16 bfloat16
kernel com.microsoft.MultiHeadAttention 1- float float16 bfloat16
kernel com.microsoft.PackedMultiHeadAttention 1- float float16
kernel com.microsoft.QMoE 1- float16 bfloat16
kernel com.microsoft.QuickGelu 1- float float16 bfloat16 double
kernel com.microsoft.RotaryEmbedding 1- float float16 bfloat16
kernel com.microsoft.SkipGroupNorm 1- float float16
kernel com.microsoft.SkipLayerNormalization 1- float float16 bfloat16
kernel com.microsoft.SkipSimplifiedLayerNormalization 1- float float16 bfloat16

[read: the CUDA library of ONNX Runtime 1.32.0]
form com.microsoft.GroupQueryAttention attention_bias+head_sink fails
form com.microsoft.GroupQueryAttention attention_bias+smooth_softmax fails
form com.microsoft.GroupQueryAttention attention_bias+quantized_cache fails
form com.microsoft.GroupQueryAttention attention_bias+window_cache fails
form com.microsoft.GroupQueryAttention query_seqlens+not_causal fails

[read: the source of the CUDA provider]
form com.microsoft.GroupNorm channels_first fails
form com.microsoft.MultiHeadAttention keys_by_head+unequal_heads fails
form com.microsoft.QMoE zero_points+small_blocks fails
)"
