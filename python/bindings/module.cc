// onnx_graft._native: the library in plain types. The package gives it its shape.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <chrono>

#include "condition.h"
#include "graft/apply.h"
#include "graft/verify.h"
#include "io/safetensors.h"
#include "package/overview.h"
#include "pipeline/catalog.h"
#include "pipeline/disk_run.h"
#include "pipeline/user_surgeons.h"
#include "platform/interpreter.h"
#include "report/render.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace graft::python {
namespace {

using Path = std::filesystem::path;
/// A serialized model, or where one is.
using Source = std::variant<nb::bytes, Path>;
/// The text, its origin and the condition.
using RuleText = std::tuple<std::string, std::string, nb::object>;

// Python only notes a signal. Its handler, which raises KeyboardInterrupt, has to be run from here.
class Interrupts {
 public:
  void check() {
    // Taking the GIL can mean waiting for another thread, so it is not done at every node.
    if (Clock::now() - last_ < std::chrono::milliseconds(50)) return;
    const nb::gil_scoped_acquire gil;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    last_ = Clock::now();
  }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point last_;
};

std::unique_ptr<Model> load(const Source& source) {
  const auto* bytes = std::get_if<nb::bytes>(&source);
  const std::string_view serialized = bytes ? std::string_view(bytes->c_str(), bytes->size()) : "";
  const nb::gil_scoped_release released;
  return bytes ? parse_model(std::string(serialized)) : read_model(std::get<Path>(source).string());
}

// A serialized model has no `output`. Without one, the result is returned serialized.
nb::tuple apply_to(const Source& source, const std::optional<Path>& output, ApplyOptions options,
                   const std::optional<VerifyOptions>& checks, const std::vector<RuleText>& rules,
                   nb::handle progress, nb::handle task_progress,
                   const std::optional<Capture>& capture) {
  UserSurgeons own;
  for (const auto& [rule_text, origin, check] : rules)
    own.add(parse_rules(rule_text, origin, condition_from(check)), origin);
  own.offer(options);

  Interrupts interrupts;
  options.checkpoint = [&] { interrupts.check(); };
  options.write.progress = [&](uint64_t done, uint64_t total) {
    if (done < total) interrupts.check();
    if (progress.is_none()) return;
    const nb::gil_scoped_acquire gil;
    progress(done, total);
  };
  options.task_progress = [&](std::string_view task, double share) {
    if (task_progress.is_none()) return;
    const nb::gil_scoped_acquire gil;
    task_progress(std::string(task), share);
  };

  const auto* path = std::get_if<Path>(&source);
  const bool on_disk = path && (output || options.dry_run);
  std::unique_ptr<Model> model = on_disk ? nullptr : load(source);
  Report report;
  std::optional<std::string> result;
  {
    const nb::gil_scoped_release released;
    if (on_disk) {
      const std::string from = path->string(), to = output.value_or(Path()).string();
      report = apply_on_disk(from, to, options, checks, {}, capture);
    } else {
      report = checks ? apply_verified(*model, options, *checks) : apply(*model, options);
      if (!options.dry_run) result = serialize_model(*model);
      if (path) report.input = path->string();
      model.reset();
    }
  }
  return nb::make_tuple(
      to_json(report), decoded(summary_of(report, options.explain)),
      result ? nb::object(nb::bytes(result->data(), result->size())) : nb::none());
}

Overviews describe(const Source& source) {
  if (const auto* path = std::get_if<Path>(&source)) {
    const nb::gil_scoped_release released;
    return overviews_of(*path);
  }
  return {{"", overview_of(*load(source))}};
}

nb::dict inspect(const Source& source, const std::optional<Source>& other) {
  nb::dict sections;
  for (const auto& [component, overview] :
       other ? differences(describe(source), describe(*other)) : describe(source)) {
    for (const auto& [title, rows] : overview) {
      nb::dict section;
      for (const auto& [name, description] : rows) section[decoded(name)] = decoded(description);
      if (!rows.empty())
        sections[decoded(component.empty() ? title : component + "/" + title)] = section;
    }
  }
  return sections;
}

std::string catalog() {
  std::vector<const Surgeon*> surgeons;
  for (const Surgeon& surgeon : Registry::builtin().all()) surgeons.push_back(&surgeon);
  return catalog_json(surgeons);
}

std::map<std::string, std::tuple<int, Ints>> safetensors(const Path& path) {
  std::map<std::string, std::tuple<int, Ints>> types;
  for (const auto& [name, tensor] : read_safetensors(path, false))
    types[name] = {static_cast<int>(tensor.dtype()), tensor.shape()};
  return types;
}

void set_error(const char* kind, const char* message, const std::string& hint) {
  const nb::object type = nb::module_::import_("onnx_graft._errors").attr(kind);
  PyErr_SetObject(type.ptr(), type(decoded(message), decoded(hint)).ptr());
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const UsageError& error) {
    set_error("UsageError", error.what(), error.hint());
  } catch (const VerificationFailed& error) {
    set_error("VerificationFailed", error.what(), error.hint());
  } catch (const VerificationNotRun& error) {
    set_error("VerificationNotRun", error.what(), error.hint());
  } catch (const Error& error) {
    set_error("Error", error.what(), error.hint());
  } catch (const std::filesystem::filesystem_error& error) {
    set_error("Error", error.what(), {});
  }
}

void bind_options(nb::module_& module) {
  nb::class_<ApplyOptions>(module, "ApplyOptions")
      .def(nb::init<>())
      .def("add_surgeon",
           [](ApplyOptions& self, std::string name, OptionTexts options) {
             self.surgeons.push_back({std::move(name), std::move(options)});
           })
      .def("add_surgeon_list",
           [](ApplyOptions& self, const std::string& list) {
             std::ranges::move(parse_surgeon_list(list), std::back_inserter(self.surgeons));
           })
      .def("set_config_path",
           [](ApplyOptions& self, const Path& path) { self.config = path.string(); })
      .def("reuse_weights", [](ApplyOptions& self) { self.write.reuse_weights = true; })
      .def_rw("config_json", &ApplyOptions::config_json)
      .def_rw("execution_provider", &ApplyOptions::execution_provider)
      .def_rw("device", &ApplyOptions::device)
      .def_rw("components", &ApplyOptions::components)
      .def_rw("onnx_standard", &ApplyOptions::onnx_standard)
      .def_rw("fixed_dims", &ApplyOptions::fixed_dims)
      .def_rw("opset", &ApplyOptions::opset)
      .def_rw("padding", &ApplyOptions::padding)
      .def_rw("precision", &ApplyOptions::precision)
      .def_rw("calibrate", &ApplyOptions::calibrate)
      .def("set_calibration_data",
           [](ApplyOptions& self, const Path& path) { self.calibration_data = path.string(); })
      .def_rw("max_size", &ApplyOptions::max_size)
      .def_rw("exact", &ApplyOptions::exact)
      .def_rw("strict", &ApplyOptions::strict)
      .def_rw("dry_run", &ApplyOptions::dry_run)
      .def_rw("explain", &ApplyOptions::explain)
      .def("protect", [](ApplyOptions& self, const Path& path) {
        self.protected_files.push_back(path.string());
      });
  nb::class_<Capture>(module, "Capture").def(nb::init<std::string, Path>());
  nb::class_<VerifyOptions>(module, "VerifyOptions")
      .def(nb::init<>())
      .def_rw("python", &VerifyOptions::python)
      .def("add_feeds",
           [](VerifyOptions& self, const Path& path) { self.feeds.push_back(path.string()); });
}

void bind(nb::module_& module) {
  // A traceback that is still held at exit keeps options alive, which is no fault.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate);
  bind_constant(module);
  bind_options(module);
  module.def("apply", apply_to, "source"_a, "output"_a.none(), "options"_a, "checks"_a.none(),
             "rules"_a, "progress"_a.none(), "task_progress"_a.none(), "capture"_a.none());
  module.def("safetensors", safetensors);
  module.def("set_host_python", [](const Path& path) { set_host_python(path.string()); });
  module.def("inspect", inspect, "source"_a, "other"_a.none());
  module.def("catalog", catalog);
  module.def("check_rules", [](const std::string& source, const std::string& origin) {
    parse_rules(source, origin);
  });
}

}  // namespace
}  // namespace graft::python

NB_MODULE(_native, module) {  // NOLINT(performance-unnecessary-value-param): nanobind's signature
  graft::python::bind(module);
}
