// The forms that only QNN's entries name.
{kAnyOperator, "rank_6", "more than five axes",
 [](View v) {
   for (size_t slot = 0; slot < v.inputs.size(); ++slot)
     if (v.shape(slot) && v.shape(slot)->size() > 5) return true;
   return false;
 }},
{kAnyOperator, "rank_5", "five axes", has_rank<0, 5>},
{kAnyOperator, "several_axes", "more axes than the last",
 [](View v) { return v.shape(0) && v.axis(-1) && *v.axis(-1) + 1 != v.shape(0)->size(); }},

{"Attention", "boolean_mask", "a boolean mask", [](View v) { return v.dtype(3) == DType::boolean; }},
{"Attention", "empty_past", "a past of size 0",
 [](View v) { return v.shape(4) && product(*v.shape(4)) == 0; }},
{"Attention", "integer_mask", "a mask of integers", [](View v) { return is_integer(v.dtype(3)); }},
{"Attention", "real_keys", "nonpad_kv_seqlen", has_input<6>},
{"Attention", "softmax_precision", "softmax_precision",
 [](View v) { return is_set(v, "softmax_precision"); }},
{"Attention", "window", "a sliding window",
 [](View v) {
   return v.node.int_or("left_window_size", -1) >= 0 || v.node.int_or("right_window_size", -1) >= 0;
 }},

{"Cast", "from_float16", "float16 as its input", [](View v) { return v.dtype(0) == DType::float16; }},
{"Cast", "from_uint8", "uint8 as its input", [](View v) { return v.dtype(0) == DType::uint8; }},
{"Cast", "from_wide_integers", "int32 or int64 as its input",
 [](View v) {
   return v.dtype(0) == DType::int32 || v.dtype(0) == DType::int64 || v.dtype(0) == DType::undefined;
 }},
{"Cast", "to_bool", "bool as its result", casts_to<DType::boolean>},
{"Cast", "to_float", "float as its result", casts_to<DType::float32>},

{"Concat", "empty_part", "an empty input",
 [](View v) {
   for (size_t slot = 0; slot < v.inputs.size(); ++slot)
     if (v.shape(slot) && product(*v.shape(slot)) == 0) return true;
   return false;
 }},
{"DequantizeLinear", "blocks", "blocks", [](View v) { return is_set(v, "block_size"); }},
{"Gather", "five_axes", "five axes in its data or its result",
 [](View v) {
   return v.shape(0) && v.shape(1) && v.shape(1)->size() != 1 &&
          (v.shape(0)->size() == 5 || v.shape(0)->size() + v.shape(1)->size() > 5);
 }},
{"GatherND", "batch_dims", "batch_dims", [](View v) { return is_set(v, "batch_dims"); }},
{"Mod", "integers", "integers beyond 2,048", [](View v) { return is_integer(v.dtype(0)); }},

{gqa::kOp, "empty_past", "a past of size 0",
 [](View v) { return v.shape(gqa::kPastKey) && product(*v.shape(gqa::kPastKey)) == 0; }},
{kMatMulNBits, "not_rank_3", "an input of another rank than 3",
 [](View v) { return v.shape(0) && v.shape(0)->size() != 3; }},
