#include "io/bindings.h"

#include <algorithm>
#include <map>

#include "base/json.h"
#include "graft/error.h"
#include "graft/recipes.h"
#include "graft/text.h"
#include "io/external_data.h"
#include "io/safetensors.h"
#include "ir/symbolic.h"
#include "platform/file.h"

namespace graft {
namespace {

// Element i of each row is element `order[i]` of the source's.
Tensor reordered(const Tensor& source, const Ints& order) {
  const int64_t columns = std::ssize(order), width = bit_width(source.dtype()) / 8;
  const auto is_column = [&](int64_t column) { return column >= 0 && column < columns; };
  if (width == 0 || source.shape().empty() || source.shape().back() != columns ||
      !std::ranges::all_of(order, is_column))
    throw Error(text("{}{} does not have the columns to reorder", source.dtype(), source.shape()));
  const auto compute = [=](const recipes::Pass::Blocks& blocks) {
    char* out = blocks.result<char>(0);
    for (int64_t row = 0; row < blocks.count; ++row)
      for (const int64_t column : order)
        out = std::copy_n(blocks.source<char>(0) + (row * columns + column) * width, width, out);
  };
  return recipes::results_of({text("reorder {}", order),
                              {{source, columns}},
                              {{source.dtype(), source.shape(), columns}},
                              compute})[0];
}

class StepList {
 public:
  const Tensor& operator[](size_t number) const { return results_.at(number); }

  void add(const Json& step) {
    std::vector<Tensor> operands;
    for (const Json& number : step.at("of")) operands.push_back((*this)[number.get<size_t>()]);
    const auto dtype = static_cast<DType>(step.at("dtype").get<int32_t>());
    const auto shape = step.at("shape").get<Ints>();
    Tensor result = evaluate(step, operands, dtype, shape);
    // The file may have been replaced since the graph was made for it.
    if (result.dtype() != dtype || result.shape() != shape)
      throw Error(text("{} gives {}{}", dump_json(step), result.dtype(), result.shape()));
    results_.push_back(std::move(result));
  }

 private:
  Tensor evaluate(const Json& step, const std::vector<Tensor>& operands, DType dtype,
                  const Ints& shape) {
    using recipes::Binary;
    static const std::map<std::string, Binary> kArithmetic = {{"add", Binary::add},
                                                              {"subtract", Binary::subtract},
                                                              {"multiply", Binary::multiply},
                                                              {"divide", Binary::divide}};
    const auto op = step.at("op").get<std::string>();
    const auto number = [&](const char* key) { return step.at(key).get<int>(); };
    const auto axis = [&] { return step.at("axis").get<size_t>(); };
    if (op == "stored")
      return stored(step.at("file").get<std::string>(), step.at("name").get<std::string>());
    if (op == "number") return Tensor::from_reals(dtype, shape, {step.at("value").get<double>()});
    if (op == "concat") return Tensor::concat(operands, axis());

    const Tensor& source = operands.at(0);
    if (op == "reshape") return source.reshaped(shape);
    if (op == "reinterpret") return reinterpreted(source, dtype, shape);
    if (op == "transpose") return source.transposed(step.at("order").get<Ints>());
    if (op == "slice")
      return source.sliced(axis(), step.at("start").get<int64_t>(), shape.at(axis()));
    if (op == "reorder") return reordered(source, step.at("order").get<Ints>());
    if (op == "broadcast") return recipes::broadcast(source, shape);
    if (op == "cast") return recipes::cast(source, dtype, {.saturate = false});
    if (op == "pack") return recipes::pack(source, number("bits"));
    if (op == "unpack") return recipes::unpack(source, number("bits"), shape.at(shape.size() - 1));
    if (!kArithmetic.contains(op)) throw Error(text("there is no step {}", quote(op)));
    return recipes::apply(kArithmetic.at(op), source, operands.at(1));
  }

  static Tensor reinterpreted(const Tensor& source, DType dtype, const Ints& shape) {
    Tensor result(dtype, shape, source.storage());
    if (result.byte_size() != source.byte_size())
      throw Error(
          text("{}{} cannot be read as {}{}", source.dtype(), source.shape(), dtype, shape));
    return result;
  }

  Tensor stored(const std::string& path, const std::string& name) {
    if (!files_.contains(path))
      files_.emplace(path, read_safetensors(path, files_.size() < kMostFilesKeptOpen));
    const auto found = files_[path].find(name);
    if (found == files_[path].end()) throw Error(text("{} has no tensor {}", path, quote(name)));
    return found->second;
  }

  std::vector<Tensor> results_;
  std::map<std::string, std::map<std::string, Tensor>> files_;
};

void bind_input(Graph& graph, Value& input, const Tensor& weight) {
  const Type& type = input.declared.type;
  if (type.dtype != weight.dtype() || !type.shape || to_ints(*type.shape) != weight.shape())
    throw Error(text("the weight {} is {}{}, and the graph needs {}", quote(input.name),
                     weight.dtype(), weight.shape(), type));
  graph.remove_input(&input);
  graph.set_initializer(&input, weight);
}

}  // namespace

void bind_weights(Model& model, const std::filesystem::path& path) {
  Graph& graph = model.graph();
  std::map<std::string, Value*> inputs;
  for (Value* input : graph.inputs()) inputs[input->name] = input;
  try {
    const Json bindings = parse_plain_json(File(path).read_all());
    StepList steps;
    for (const Json& step : bindings.at("steps")) steps.add(step);
    for (const auto& weight : bindings.at("weights").items())
      bind_input(graph, *inputs.at(weight.key()), steps[weight.value().get<size_t>()]);
  } catch (const Json::exception& error) {
    throw Error(text("{}: {}", path.string(), error.what()));
  }
}

}  // namespace graft
