// Builds, walks, writes and reads models.
#include <graft/dim.h>
#include <graft/dtype.h>
#include <graft/error.h>
#include <graft/io.h>
#include <graft/model.h>
#include <graft/node.h>
#include <graft/tensor.h>
#include <graft/text.h>
#include <graft/type.h>

#include "check.h"

using namespace graft;

namespace {

void element_types() {
  using enum DType;
  int number = 0;
  for (const DType dtype :
       {undefined,      float32,    uint8,          int8,       uint16,    int16,
        int32,          int64,      string,         boolean,    float16,   float64,
        uint32,         uint64,     complex64,      complex128, bfloat16,  float8e4m3fn,
        float8e4m3fnuz, float8e5m2, float8e5m2fnuz, uint4,      int4,      float4e2m1,
        float8e8m0,     uint2,      int2,           float6e2m3, float6e3m2})
    CHECK(static_cast<int32_t>(dtype) == number++);
  CHECK(bit_width(int4) == 4 && bit_width(bfloat16) == 16 && bit_width(string) == 0);
  CHECK(is_float(float16) && !is_float(int8) && is_integer(uint64) && !is_integer(boolean));
  CHECK(to_string(float32) == "float");
  CHECK(parse_dtype("FLOAT16") == float16 && !parse_dtype("nothing"));
}

void sizes_and_types() {
  const Dim past = Dim::named("P"), added = Dim::named("S");
  CHECK(Dim().value() == 0 && (Dim(2) * 3 - 1).value() == 5 && !past.value());
  CHECK(past + added == added + past && past != added);
  CHECK(equal(past + added - added, past) == Truth::yes && equal(past + 1, past) == Truth::no);
  CHECK(equal(past, added) == Truth::unknown);
  CHECK(equal(Dim::blank(), Dim::blank()) == Truth::unknown);
  CHECK(to_string(past) == "P" && to_string(Shape{past, 4}) == "[P,4]");

  const Type by_position{DType::float32, Shape{past, 4}, ""};
  const Type by_name{.dtype = DType::float32, .shape = Shape{past, 4}, .non_tensor = ""};
  CHECK(by_position == by_name && by_name != Type{});
  CHECK(to_string(by_name) == "float[P,4]");
  CHECK(text("{} {} {} {:.1f} {}", by_name, past, Ints{1, 2}, 0.5, quote("a\"b")) ==
        R"(float[P,4] P [1,2] 0.5 "a\"b")");
  const Format<Dim> format = "<{}>";
  CHECK(text<Dim>(format, past) == "<P>");
}

void tensors() {
  const Tensor t = Tensor::from_ints(DType::int32, {2, 3}, {1, 2, 3, 4, 5, 6});
  CHECK(t.dtype() == DType::int32 && t.shape() == Ints{2, 3} && !t.origin());
  CHECK(t.size() == 6 && t.byte_size() == 24);
  CHECK(Tensor::from_bytes(DType::int32, {6}, t.bytes()).ints() == t.ints());
  CHECK(Tensor(DType::int32, {3, 2}, t.storage()).ints() == t.ints());
  CHECK(Tensor(DType::int32, {6}, t.storage(), nullptr).shape() == Ints{6});
  CHECK(Tensor::from_reals(DType::float16, {2}, {0.5, -2}).reals() == std::vector<double>{0.5, -2});
  CHECK(t.reshaped({3, 2}).shape() == Ints{3, 2});
  CHECK(t.transposed({1, 0}).ints() == Ints{1, 4, 2, 5, 3, 6});
  CHECK(t.sliced(1, 1, 2).ints() == Ints{2, 3, 5, 6});
  const Tensor zeros = Tensor::zeros(DType::int32, {2, 3});
  CHECK(Tensor::concat({t, zeros}, 1).ints() == Ints{1, 2, 3, 0, 0, 0, 4, 5, 6, 0, 0, 0});
  CHECK(Tensor::interleave({t, zeros}, 1).ints() == Ints{1, 0, 2, 0, 3, 0, 4, 0, 5, 0, 6, 0});
}

void operators_and_attributes() {
  constexpr OpId kFused = ms("Gelu");
  static_assert(kFused.type == "Gelu" && kFused.domain == kMicrosoftDomain);
  static_assert(kFused == OpId("Gelu", "com.microsoft") && kFused != OpId("Gelu"));
  CHECK(to_string(kFused) == "com.microsoft.Gelu");

  // A program may have stored these numbers, or may switch on them.
  const Tensor one = Tensor::from_ints(DType::int64, {1}, {1});
  const SparseTensor sparse{one, one, {4}};
  size_t index = 0;
  for (const AttributeValue& value : std::initializer_list<AttributeValue>{
           std::monostate(), int64_t{1}, 1.F, std::string(), one, sparse,
           static_cast<Graph*>(nullptr), Ints(), std::vector<float>(), std::vector<std::string>(),
           std::vector<Tensor>(), std::vector<SparseTensor>(), std::vector<Graph*>()})
    CHECK(value.index() == index++);

  Model model;
  Node node(model.graph(), "Mix");
  node.attributes = Attributes{{"count", int64_t{3}, "outer", "bytes"},
                               {.name = "gain", .value = 0.5F, .reference = "", .carried = ""},
                               {"mode", std::string("fast")}};
  CHECK(node.attribute("count")->reference == "outer" && node.attributes[0].carried == "bytes");
  CHECK(*node.find<int64_t>("count") == 3 && !node.find<float>("count") && !node.attribute("x"));
  CHECK(node.int_or("count", 0) == 3 && node.int_or("x", 7) == 7);
  CHECK(node.float_or("gain", 0) == 0.5F && node.string_or("mode", "") == "fast");
  node.domain = "ai.onnx";
  CHECK(node.op_type == "Mix" && node.op() == OpId("Mix") && node.is("Mix"));
  CHECK(node.overload.empty() && node.carried.empty() && &node.graph() == &model.graph());
}

Node& append(Graph& graph, OpId op, const std::vector<Value*>& inputs, const std::string& output) {
  Node& node = *graph.make_node(op);
  for (size_t slot = 0; slot < inputs.size(); ++slot) node.set_input(slot, inputs[slot]);
  node.add_output(0)->name = output;
  graph.insert_before(graph.sink(), node);
  return node;
}

// y = If(c) of Neg(x + w), or else of x + w. The model also has a function.
void build(Model& model) {
  const Type pair{DType::float32, Shape{2}};
  model.ir_version = 10;
  model.opsets = Opsets{
      .imports = {Opsets::Import{"", 21, ""}, {.domain = "local", .version = 1, .carried = ""}}};
  model.metadata = {{"author", "someone"}};
  Graph& graph = model.graph();
  graph.name = "main";
  Value *x = graph.make_value("x"), *c = graph.make_value("c"), *w = graph.make_value("w");
  x->declared = Declaration{pair, ""};
  c->declared = {.type = {DType::boolean, Shape{}}, .carried = ""};
  graph.insert_input(0, c);
  graph.insert_input(0, x);
  graph.set_initializer(w, Tensor::from_reals(DType::float32, {2}, {1, 2}));
  Node& add = append(graph, "Add", {x, w}, "sum");
  add.name = "adder";

  Node& choice = append(graph, "If", {c}, "y");
  for (const auto& [key, op] : {std::pair("then_branch", "Neg"), {"else_branch", "Identity"}}) {
    Graph* branch = model.make_graph(graph.opsets(), &choice);
    branch->name = key;
    branch->add_output(append(*branch, op, {add.output()}, op).output(), {pair});
    choice.attributes.push_back({key, branch});
    CHECK(branch->parent() == &choice && &branch->model() == &model);
  }
  graph.add_output(choice.output(), {pair});

  Function& function = *model.functions.emplace_back(std::make_unique<Function>(
      Function{"local", "Twice", "", {"unused"}, {{"gain", 2.F}}, {{{"", 21}}}, nullptr, ""}));
  function.body = model.make_graph(function.opsets, nullptr);
  Value* a = function.body->make_value("a");
  function.body->insert_input(0, a);
  function.body->add_output(append(*function.body, "Add", {a, a}, "b").output(), {});
}

void walk(const Model& model) {
  const Graph& graph = model.graph();
  CHECK(model.ir_version == 10 && model.metadata.at(0).second == "someone");
  CHECK(graph.opsets().version() == 21 && model.opsets.version("local") == 1);
  CHECK(model.opsets.version("absent") == 0 && model.opsets.imports.size() == 2);
  CHECK(graph.name == "main" && &graph.model() == &model && !graph.parent());
  CHECK(model.carried.empty() && graph.carried.empty() && graph.stray_infos.empty());

  const std::vector<const Node*> nodes = graph.nodes();
  CHECK(nodes.size() == 2);
  const Node &add = *nodes[0], &choice = *nodes[1];
  const Value *x = graph.inputs().at(0), *w = graph.initializers().at(0), *sum = add.output();
  CHECK(to_string(add) == R"(Add "adder")" && to_string(x) == R"("x")");
  CHECK(add.inputs() == Inputs{x, w} && add.input_count() == 2 && add.input(1) == w);
  CHECK(add.output_count() == 1 && add.output_is_used(0) && !add.output(1) && !add.input(2));
  CHECK(add.is_linked() && add.precedes(choice) && &Graph::next(add) == &choice);
  CHECK(&add.graph() == &graph && &x->graph() == &graph);
  CHECK(x->is_input() && !x->producer() && to_string(x->declared.type) == "float[2]");
  CHECK(w->initializer()->reals() == std::vector<double>{1, 2} && !w->sparse_initializer());
  CHECK(sum->producer() == &add && sum->output_slot() == 0 && !sum->listed_at);
  CHECK(sum->id() != x->id() && sum->id() < model.value_count());
  CHECK(sum->uses().size() == 2 && !sum->is_output() && choice.output()->is_output());
  const Use use = w->uses().at(0);
  CHECK(use.node == &add && use.slot == 1);
  CHECK(Use{use.node, 1}.slot == Use{.node = use.node, .slot = 1}.slot);
  CHECK(graph.sink().input(0) == choice.output());
  CHECK(graph.output_declarations.at(0).type == x->declared.type);
  CHECK(graph.subgraphs() == choice.subgraphs() && choice.subgraphs().size() == 2);

  const Function& function = *model.functions.at(0);
  const Function same{.domain = "local",
                      .name = "Twice",
                      .overload = "",
                      .parameters = {"unused"},
                      .defaults = {},
                      .opsets = {},
                      .body = function.body,
                      .carried = ""};
  CHECK(function.domain == same.domain && function.name == same.name);
  CHECK(function.parameters == same.parameters && function.defaults.at(0).name == "gain");
  CHECK(function.opsets.version() == 21 && same.body->nodes().at(0)->is("Add"));
}

void edit(Model& model) {
  Graph& graph = model.graph();
  Node& add = *graph.nodes().at(0);
  Node& split = *graph.make_node("Split");
  split.set_input(0, add.input(0));
  split.reserve_outputs(2);
  Value* half = split.add_output(1);
  CHECK(!split.is_linked() && split.output_count() == 2 && !split.output(0));
  CHECK(half->producer() == &split && half->output_slot() == 1 && &half->graph() == &graph);
  graph.insert_before(add, split);
  CHECK(split.precedes(add) && add.input(0)->uses().size() == 2);
  Graph::erase(split);
  CHECK(!split.is_linked() && add.input(0)->uses().size() == 1);

  Value* extra = graph.make_value("extra");
  graph.insert_input(2, extra);
  graph.remove_input(extra);
  CHECK(!extra->is_input() && graph.inputs().size() == 2);
  const Tensor one = Tensor::from_ints(DType::int64, {1}, {1});
  graph.set_initializer(extra, SparseTensor{.values = one, .indices = one, .shape = {4}});
  CHECK(extra->sparse_initializer()->shape == Ints{4} && graph.initializers().size() == 2);
  Graph::remove_initializer(extra);
  CHECK(graph.initializers().size() == 1);

  Graph detached(model, model.opsets, nullptr);
  detached.stray_infos = {{1, "a"}, Graph::StrayInfo{.listed_at = 2, .serialized = "b"}};
  CHECK(detached.stray_infos[0].listed_at == 1 && detached.stray_infos[0].serialized == "a");
  CHECK(Value(detached, 9).id() == 9 && detached.nodes().empty());
}

void files(const Model& model) {
  walk(*parse_model(serialize_model(model)));
  walk(*parse_model(serialize_model(model), ".", {}));
  walk(*parse_model_text(print_model(model)));
  CHECK(write_model(model, "inline.onnx").files == std::vector<std::string>{"inline.onnx"});
  walk(*read_model("inline.onnx"));

  uint64_t last_done = 0, last_total = 1;
  const auto progress = [&](uint64_t done, uint64_t total) {
    last_done = done;
    last_total = total;
  };
  const WriteOptions by_position{true, 0, false, true, "weights.bin", false, progress};
  const WriteOptions by_name{.save_as_external_data = true,
                             .size_threshold = 0,
                             .convert_attribute = false,
                             .all_tensors_to_one_file = true,
                             .external_data_name = "weights.bin",
                             .reuse_weights = false,
                             .progress = progress};
  for (const WriteOptions& options : {by_position, by_name}) {
    const WriteResult written = write_model(model, "external.onnx", options);
    CHECK(written.files == std::vector<std::string>{"external.onnx", "weights.bin"});
    CHECK(written.bytes > 8 && written.warnings.empty() && last_done == last_total);
    const std::unique_ptr<Model> read = read_model("external.onnx");
    walk(*read);
    CHECK(read->file && read->data_files.size() == 1);
    CHECK(read->graph().initializers().at(0)->initializer()->origin());
  }
  CHECK(WriteResult{{"a"}, 2, {"b"}}.warnings ==
        WriteResult{.files = {}, .bytes = 0, .warnings = {"b"}}.warnings);
}

void repeated_definitions() {
  const std::unique_ptr<Model> model = parse_model_text(
      R"(<ir_version: 10, opset_import: ["" : 21]> g (float x) => (float y) { y = Neg(x) })");
  append(model->graph(), "Neg", {model->graph().inputs().at(0)}, "y");
  const std::string twice = serialize_model(*model);
  CHECK(throws<Error>([&] { parse_model(twice); }));
  std::string dropped;
  const auto note = [&](const std::string& name, bool is_initializer) {
    dropped += is_initializer ? "initializer " + name : name;
  };
  for (const ReadOptions& options : {ReadOptions{note}, ReadOptions{.on_duplicate = note}})
    CHECK(parse_model(twice, ".", options)->graph().nodes().size() == 1);
  CHECK(dropped == "yy");
}

void errors() {
  CHECK(throws<Error>([] { read_model("missing.onnx", {}); }));
  CHECK(throws<Error>([] { throw UsageError("wrong"); }));
  CHECK(throws<Error>([] { throw VerificationFailed("differs", "look"); }));
  CHECK(throws<Error>([] { throw VerificationNotRun("no runtime"); }));
  const Error error("message", "advice");
  const std::runtime_error& standard = error;
  CHECK(standard.what() == std::string("message") && error.hint() == "advice");
}

}  // namespace

void check_models() {
  element_types();
  sizes_and_types();
  tensors();
  operators_and_attributes();
  Model model;
  build(model);
  walk(model);
  edit(model);
  files(model);
  repeated_definitions();
  errors();
}
