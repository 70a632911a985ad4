#include "olive/workflow.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>

#include "base/json.h"
#include "base/strings.h"
#include "graft/error.h"
#include "graft/text.h"
#include "platform/file.h"

namespace graft {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kDefaultBuild = "_default";
// No tensor is that large, so all go inline.
constexpr uint64_t kAllInline = std::numeric_limits<uint64_t>::max();
// Protobuf's 2 GiB, less room for what surgery adds.
constexpr uint64_t kLargestInlineModel = 2'000'000'000;

// A value with its place in the config, for messages. Keys are found in any letter case.
class Field {
 public:
  Field(const Json& value, std::string place) : value_(&value), place_(std::move(place)) {}

  const Json& json() const { return *value_; }
  std::string place() const { return place_.empty() ? "the config" : place_; }

  [[noreturn]] void refuse(std::string_view problem, const std::string& hint = {}) const {
    throw Error(text("{} {}", place(), problem), hint);
  }

  std::vector<std::pair<std::string, Field>> members() const {
    expect(value_->is_object(), "an object");
    std::vector<std::pair<std::string, Field>> found;
    for (const auto& [key, value] : value_->items())
      found.emplace_back(key, Field(value, (place_.empty() ? "" : place_ + ".") + printable(key)));
    return found;
  }

  std::vector<Field> items() const {
    expect(value_->is_array(), "a list");
    std::vector<Field> found;
    for (const Json& item : *value_) found.emplace_back(item, text("{}[{}]", place_, found.size()));
    return found;
  }

  /// The items of a list, or else the value itself.
  std::vector<Field> one_or_more() const {
    return value_->is_array() ? items() : std::vector{*this};
  }

  std::optional<Field> find(std::string_view key) const {
    for (auto& [name, member] : members())
      if (equal_ignoring_case(name, key) && !member.json().is_null()) return std::move(member);
    return std::nullopt;
  }

  /// Olive takes a setting beside `type` or inside `config`, and the outer one wins.
  std::optional<Field> setting(std::string_view key) const {
    if (auto outer = find(key)) return outer;
    const auto inner = find("config");
    return inner ? inner->find(key) : std::nullopt;
  }

  std::string string() const {
    expect(value_->is_string(), "a string");
    return value_->get<std::string>();
  }
  std::vector<std::string> strings() const {
    std::vector<std::string> found;
    for (const Field& item : one_or_more()) found.push_back(item.string());
    return found;
  }
  bool boolean() const {
    const Json value = unquoted();
    expect(value.is_boolean(), "true or false");
    return value.get<bool>();
  }
  uint64_t count() const {
    const Json value = unquoted();
    const double number = value.is_number() ? value.get<double>() : -1;
    expect(number >= 0 && number < 0x1p63 && number == std::floor(number),
           "a whole number that is not negative");
    return value.get<uint64_t>();
  }

 private:
  // Olive reads "1024" and "True" as a number and a boolean.
  Json unquoted() const {
    return value_->is_string() ? try_parse_json(lowercase(string())).value_or(Json()) : *value_;
  }

  void expect(bool holds, std::string_view kind) const {
    if (!holds)
      refuse(text("must be {}, not {}", kind,
                  value_->is_primitive() ? dump_json(*value_)
                  : value_->is_array()   ? "a list"
                                         : "an object"));
  }

  const Json* value_;
  std::string place_;
};

std::string string_or_empty(const std::optional<Field>& field) {
  return field ? field->string() : "";
}

Workflow::Entry read_surgery(const Field& entry) {
  const auto name = entry.find("surgeon");
  if (!name)
    entry.refuse("has no \"surgeon\"",
                 R"(an entry looks like {"surgeon": "NAME"}; graft list has the names)");
  Workflow::Entry surgery{{name->string()}, entry.place()};
  for (const auto& [key, value] : entry.members())
    if (!equal_ignoring_case(key, "surgeon") && !value.json().is_null())
      surgery.request.options[key] = dump_json(value.json());
  return surgery;
}

Workflow::Pass read_surgeries(const Field& list) {
  Workflow::Pass pass;
  for (const Field& entry : list.items()) pass.surgeries.push_back(read_surgery(entry));
  return pass;
}

std::optional<WriteOptions> read_layout(const Field& pass) {
  std::optional<WriteOptions> layout;
  const auto options = [&]() -> WriteOptions& { return layout ? *layout : layout.emplace(); };
  if (const auto one = pass.setting("all_tensors_to_one_file"))
    options().all_tensors_to_one_file = one->boolean();
  if (const auto name = pass.setting("external_data_name"))
    options().external_data_name = name->string();
  if (const auto size = pass.setting("size_threshold")) options().size_threshold = size->count();
  if (const auto convert = pass.setting("convert_attribute"))
    options().convert_attribute = convert->boolean();
  if (const auto external = pass.setting("save_as_external_data")) {
    options().save_as_external_data = true;
    if (!external->boolean()) options().size_threshold = kAllInline;
  }
  return layout;
}

bool is_ours(const Field& pass) {
  const auto type = pass.find("type");
  if (!type) return pass.setting("surgeries").has_value();
  return equal_ignoring_case(type->string(), "GraphSurgeries") ||
         equal_ignoring_case(type->string(), "GraftSurgeries");
}

class Reader {
 public:
  explicit Reader(Field root) : root_(std::move(root)) {}

  Workflow read(bool has_model) {
    const bool is_list = root_.json().is_array();
    if (!is_list && root_.find("passes")) {
      read_builds();
      read_input(has_model);
      read_provider();
      workflow_.output = string_or_empty(engine_setting("output_dir"));
    } else if (is_list || root_.find("type") || root_.setting("surgeries")) {
      if (!is_list) refuse_foreign({{"", root_}});
      workflow_.builds.emplace_back().passes = {is_list ? read_surgeries(root_) : read_pass(root_)};
    } else {
      root_.refuse(R"(has neither "surgeries" nor "passes")",
                   "give a list of surgeries, a GraphSurgeries pass or an Olive workflow");
    }
    return std::move(workflow_);
  }

 private:
  using Passes = std::vector<std::pair<std::string, Field>>;

  void warn(std::string warning) {
    if (std::ranges::find(workflow_.warnings, warning) == workflow_.warnings.end())
      workflow_.warnings.push_back(std::move(warning));
  }

  // Older workflows keep these under "engine".
  std::optional<Field> engine_setting(std::string_view key) const {
    if (auto outer = root_.find(key)) return outer;
    const auto engine = root_.find("engine");
    return engine ? engine->find(key) : std::nullopt;
  }

  static void refuse_foreign(const Passes& passes) {
    std::vector<std::string> foreign;
    for (const auto& [label, alternatives] : passes) {
      for (const Field& pass : alternatives.one_or_more()) {
        if (is_ours(pass)) continue;
        const auto type = pass.find("type");
        if (!type) pass.refuse("has no \"type\"");
        foreign.push_back(text("{} is of type {}", pass.place(), quote(type->string())));
      }
    }
    if (!foreign.empty())
      throw Error(text("graft runs only GraphSurgeries passes, and {}", join(foreign, ", and ")),
                  "run the others with Olive and remove them here; graft capture exports a model");
  }

  void warn_of_unknown_settings(const Field& holder) {
    static const std::vector<std::string> known = {"type",
                                                   "config",
                                                   "surgeries",
                                                   "remove_duplicate_initializers",
                                                   "save_as_external_data",
                                                   "all_tensors_to_one_file",
                                                   "external_data_name",
                                                   "size_threshold",
                                                   "convert_attribute",
                                                   "host",
                                                   "evaluator"};
    for (const auto& [key, member] : holder.members())
      if (std::ranges::find(known, lowercase(key)) == known.end())
        warn(text("{} is not a setting of the pass, and is ignored; {}", member.place(),
                  suggest(key, known)));
  }

  Workflow::Pass read_pass(const Field& alternatives) {
    const std::vector<Field> all = alternatives.one_or_more();
    if (all.empty()) alternatives.refuse("is an empty list of passes");
    if (all.size() > 1)
      warn(text("{} has {} alternatives; graft does not search, and runs the first",
                alternatives.place(), all.size()));
    const Field& field = all.front();
    const auto surgeries = field.setting("surgeries");
    if (!surgeries) field.refuse("has no \"surgeries\"");
    warn_of_unknown_settings(field);
    if (const auto inner = field.find("config")) warn_of_unknown_settings(*inner);

    Workflow::Pass pass = read_surgeries(*surgeries);
    if (const auto removes = field.setting("remove_duplicate_initializers"))
      pass.removes_duplicate_initializers = removes->boolean();
    pass.layout = read_layout(field);
    return pass;
  }

  std::vector<Workflow::Pass> read_pipeline(const Passes& passes) {
    refuse_foreign(passes);
    std::vector<Workflow::Pass> pipeline;
    for (const auto& [label, pass] : passes) {
      pipeline.push_back(read_pass(pass));
      labels_run_.insert(label);
    }
    return pipeline;
  }

  static Passes select(const Passes& passes, const Field& pipeline) {
    std::vector<std::string> labels;
    for (const auto& pass : passes) labels.push_back(pass.first);
    Passes selected;
    for (const Field& item : pipeline.items()) {
      const auto found = std::ranges::find(passes, item.string(), &Passes::value_type::first);
      if (found == passes.end())
        item.refuse(text("names the pass {}, which does not exist", quote(item.string())),
                    suggest(item.string(), labels));
      selected.push_back(*found);
    }
    return selected;
  }

  void read_build(const std::string& name, const Field& field, const std::optional<Field>& shared,
                  const Passes& passes) {
    const auto inherited = [&](std::string_view key) {
      const auto own = field.find(key);
      return own || !shared ? own : shared->find(key);
    };
    if (name.empty() || name == "." || name == ".." || name.find('/') != std::string::npos)
      field.refuse("has a name that a folder cannot have");
    const auto pipeline = inherited("pipeline");
    if (!pipeline) field.refuse("has no \"pipeline\"", "list the labels of its passes there");
    Workflow::Build build{name, read_pipeline(select(passes, *pipeline)), {}, {}};
    if (const auto components = inherited("components")) build.components = components->strings();
    if (const auto output = inherited("output_dir"))
      build.output =
          field.find("output_dir") ? fs::path(output->string()) : fs::path(output->string()) / name;
    workflow_.builds.push_back(std::move(build));
  }

  void read_builds() {
    const Passes passes = root_.find("passes")->members();
    if (const auto builds = root_.find("builds"))
      for (const auto& [name, build] : builds->members())
        if (!equal_ignoring_case(name, kDefaultBuild))
          read_build(name, build, builds->find(kDefaultBuild), passes);
    if (workflow_.builds.empty()) workflow_.builds.emplace_back().passes = read_pipeline(passes);
    for (const auto& [label, pass] : passes)
      if (!labels_run_.contains(label))
        warn(text("{} is in no build's pipeline, and is not run", pass.place()));
  }

  static fs::path path_of(const Field& model) {
    auto path = model.setting("model_path");
    if (path && path->json().is_object()) path = path->setting("path");
    if (!path) model.refuse("has no \"model_path\"", "add one, or name the model as MODEL");
    const auto file = model.setting("onnx_file_name");
    return file && fs::is_directory(path->string()) ? fs::path(path->string()) / file->string()
                                                    : fs::path(path->string());
  }

  // Components that are listed one by one must lie in one package, which is then the input.
  void read_listed_components(const Field& model, const Field& list) {
    std::vector<fs::path> paths;
    for (const Field& item : list.items()) paths.push_back(fs::absolute(path_of(item)));
    if (paths.empty()) list.refuse("is empty");
    const auto is_within = [&](const fs::path& folder) {
      return std::ranges::all_of(paths, [&](const fs::path& path) {
        return path.parent_path() == folder || path.parent_path().parent_path() == folder;
      });
    };
    fs::path root = paths.front().parent_path();
    if (!is_within(root)) root = root.parent_path();
    if (!is_within(root))
      list.refuse("are not in one folder and its subfolders", "move them into one package");
    workflow_.input = root;

    std::vector<std::string> files;
    for (const fs::path& path : paths)
      files.push_back(path.lexically_relative(root).generic_string());
    const auto given = model.setting("model_component_names");
    const std::vector<std::string> names = given ? given->strings() : files;
    if (given && names.size() != files.size()) given->refuse("must have a name for each component");
    for (Workflow::Build& build : workflow_.builds) {
      for (std::string& component : build.components)
        if (const auto found = std::ranges::find(names, component); found != names.end())
          component = files[static_cast<size_t>(found - names.begin())];
      if (build.components.empty()) build.components = files;
    }
  }

  void read_input(bool has_model) {
    const auto model = root_.find("input_model");
    if (!model || has_model) return;
    const std::string type = string_or_empty(model->find("type"));
    const std::string kind = lowercase(type);
    if (!kind.empty() && !kind.starts_with("onnxmodel") && !kind.starts_with("compositemodel"))
      model->refuse(
          text("is of type {}, and graft reads ONNXModel and CompositeModel", quote(type)),
          "export it with graft capture, or name an ONNX model as MODEL");
    const auto attributes = model->setting("model_attributes");
    if (const auto files = attributes ? attributes->find("additional_files") : std::nullopt)
      warn(text("{} is ignored; side files come along when the input is their folder",
                files->place()));
    if (const auto list = model->setting("model_components")) {
      read_listed_components(*model, *list);
    } else {
      workflow_.input = path_of(*model);
    }
  }

  std::optional<Field> target_system() const {
    const auto systems = root_.find("systems");
    auto target = engine_setting("target");
    if (target && target->json().is_object()) return target;
    if (!systems) return std::nullopt;
    if (target) return systems->find(target->string());
    const auto all = systems->members();
    return all.size() == 1 ? std::optional(all.front().second) : std::nullopt;
  }

  void read_provider() {
    const auto system = target_system();
    const auto accelerators = system ? system->setting("accelerators") : std::nullopt;
    if (!accelerators) return;
    for (const Field& accelerator : accelerators->one_or_more()) {
      const auto providers =
          accelerator.json().is_object() ? accelerator.find("execution_providers") : std::nullopt;
      if (!providers) continue;
      // A provider is a name, or a name with the path of its library.
      for (const Field& provider : providers->one_or_more())
        for (const Field& name : provider.one_or_more())
          if (workflow_.provider.empty()) workflow_.provider = name.string();
    }
  }

  Field root_;
  Workflow workflow_;
  std::set<std::string> labels_run_;
};

}  // namespace

Workflow parse_workflow(std::string_view source, bool has_model) {
  const Json root = parse_json(source);
  return Reader(Field(root, "")).read(has_model);
}

void fit_layout_to(const Model& model, WriteOptions& layout) {
  uint64_t stored_size = model.file ? model.file->size() : 0;
  for (const auto& file : model.data_files) stored_size += file->size();
  if (layout.size_threshold == kAllInline && stored_size > kLargestInlineModel)
    layout.size_threshold = WriteOptions().size_threshold;
}

}  // namespace graft
