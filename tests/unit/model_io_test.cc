// What the library can ask of reading and writing, beyond what the command does.
#include <gtest/gtest.h>

#include <algorithm>
#include <filesystem>
#include <set>
#include <thread>

#include "graft/error.h"
#include "graft/io.h"
#include "graft/text.h"
#include "io/encoded_model.h"
#include "io/whole_file.h"

namespace graft {
namespace {

namespace fs = std::filesystem;

constexpr const char* kHeader = R"(<ir_version: 10, opset_import: ["" : 21]> g () => ())";

class ModelIo : public testing::Test {
 protected:
  void SetUp() override { folder_.create_folder(); }

  std::string path(const std::string& name) const { return folder_.path() / name; }

  std::set<std::string> files() const {
    std::set<std::string> names;
    for (const auto& entry : fs::recursive_directory_iterator(folder_.path()))
      names.insert(entry.path().lexically_relative(folder_.path()));
    return names;
  }

  void add(const std::string& name, Tensor tensor) {
    model_->graph().set_initializer(model_->graph().make_value(name), std::move(tensor));
  }

  static Tensor counting(int64_t rows, int64_t columns, int64_t first = 0) {
    Ints elements;
    for (int64_t i = 0; i < rows * columns; ++i) elements.push_back(first + i);
    return Tensor::from_ints(DType::int32, {rows, columns}, elements);
  }

  void expect_reads_back(const std::string& file) const {
    EXPECT_TRUE(serialize_model(*read_model(file)) == serialize_model(*model_));
  }

  Temporary folder_{hidden_sibling(fs::temp_directory_path() / "model_io_test")};
  std::unique_ptr<Model> model_ = parse_model_text(text("{} {{}}", kHeader));
};

TEST_F(ModelIo, TheThresholdAndTheNameOfTheDataFile) {
  add("small", counting(1, 15));
  add("large", counting(1, 16));
  write_model(*model_, path("m.onnx"),
              {.save_as_external_data = true, .size_threshold = 64, .external_data_name = "d/w"});
  EXPECT_EQ(fs::file_size(path("d/w")), 64);
  expect_reads_back(path("m.onnx"));
  for (const char* name : {"../w", "/w", "./m.onnx"})
    EXPECT_THROW(write_model(*model_, path("m.onnx"), {.external_data_name = name}), UsageError);
}

TEST_F(ModelIo, AFileForEachTensorWhateverItsName) {
  for (const char* name : {"a/b", "a_b", "A_B", "..", "m.onnx"}) add(name, counting(1, 300));
  write_model(*model_, path("m.onnx"),
              {.save_as_external_data = true, .all_tensors_to_one_file = false});
  EXPECT_EQ(files().size(), 6);
  expect_reads_back(path("m.onnx"));
}

TEST_F(ModelIo, ManyDataFilesReplacedInPlace) {
  const WriteOptions options{.save_as_external_data = true, .all_tensors_to_one_file = false};
  for (int i = 0; i < 70; ++i) add(text("w{}", i), counting(1, 300, i));
  write_model(*model_, path("m.onnx"), options);
  write_model(*read_model(path("m.onnx")), path("m.onnx"), options);
  EXPECT_EQ(files().size(), 71);
  expect_reads_back(path("m.onnx"));
}

TEST_F(ModelIo, RecipesAndCopiesFromTwoThreads) {
  for (int i = 0; i < 6; ++i) {
    add(text("recipe{}", i), counting(260 + i, 261, i).transposed({1, 0}));
    add(text("plain{}", i), counting(3, 401, i));
  }
  for (const bool external : {false, true}) {
    std::vector<uint64_t> reports;
    const auto progress = [&, caller = std::this_thread::get_id()](uint64_t done, uint64_t) {
      EXPECT_EQ(std::this_thread::get_id(), caller);
      reports.push_back(done);
    };
    const WriteResult result = write_model(
        *model_, path("m.onnx"), {.save_as_external_data = external, .progress = progress});
    expect_reads_back(path("m.onnx"));
    EXPECT_TRUE(std::ranges::is_sorted(reports));
    uint64_t bytes = 0;
    for (const std::string& file : result.files) bytes += fs::file_size(file);
    EXPECT_EQ(reports.back(), bytes);
  }
}

TEST_F(ModelIo, CancellingOrAFailingRecipeWritesNothing) {
  struct Failing final : Storage {
    void read(uint64_t /*offset*/, std::span<char> /*out*/) const override { throw Error("no"); }
    std::string identity() const override { return "failing"; }
    int depth() const override { return 1; }
  };
  add("recipe", counting(300, 300).transposed({1, 0}));
  const auto cancel = [](uint64_t, uint64_t) { throw Error("cancelled"); };
  EXPECT_THROW(write_model(*model_, path("new/m.onnx"), {.progress = cancel}), Error);
  add("failing", {DType::uint8, {1 << 20}, std::make_shared<Failing>()});
  EXPECT_THROW(write_model(*model_, path("new/m.onnx")), Error);
  EXPECT_TRUE(files().empty());
}

TEST_F(ModelIo, DataThatShrinksAfterReading) {
  add("w", counting(100, 300));
  write_model(*model_, path("m.onnx"), {.save_as_external_data = true});
  const auto model = read_model(path("m.onnx"));
  fs::resize_file(path("m.onnx.data"), 50'000);
  EXPECT_THROW(write_model(*model, path("out.onnx")), Error);
  EXPECT_EQ(files(), (std::set<std::string>{"m.onnx", "m.onnx.data"}));
}

TEST_F(ModelIo, WeightsPastTwoGigabytesGoOutside) {
  add("a", Tensor::zeros(DType::uint8, {1 << 30}));
  add("b", Tensor::zeros(DType::uint8, {(1 << 30) + 1}));
  const EncodedModel encoded(*model_, path("m.onnx"), {});
  EXPECT_LT(encoded.message().size(), 1000);
  EXPECT_EQ(encoded.data_files().at(0).contents.size(), (uint64_t{1} << 31) + 1);
}

TEST_F(ModelIo, OnlyExactRepeatsAreMerged) {
  std::vector<std::string> merged;
  const ReadOptions options{[&](const std::string& name, bool) { merged.push_back(name); }};
  const auto read = [&](const char* body) {
    write_file(path("m.onnxtxt"), text("{} {}", kHeader, body));
    return read_model(path("m.onnxtxt"), options);
  };
  const auto model = read(
      "<float w = {1}, float w = {1}> { [one] y = Elu<alpha = 2.0>(w)  z = Neg(y) "
      "[two] y = Elu<alpha = 2.0>(w) }");
  EXPECT_EQ(merged, (std::vector<std::string>{"w", "y"}));
  EXPECT_EQ(model->graph().nodes().size(), 2);
  EXPECT_THROW(read("<float w = {1}, float w = {2}> {}"), Error);
  EXPECT_THROW(read("<float w = {1}> { y = Elu<alpha = 2.0>(w)  y = Elu<alpha = 3.0>(w) }"), Error);
}

TEST_F(ModelIo, LeftoversGoButAFolderInUseStays) {
  Temporary in_use(hidden_sibling(path("out")));
  in_use.create_folder();
  const fs::path unrelated = hidden_sibling(path("other"));
  write_file(unrelated, "");
  write_file(hidden_sibling(path("out")) / "file", "");
  remove_leftovers(path("out"));
  EXPECT_EQ(files(), (std::set<std::string>{in_use.path().filename(), unrelated.filename()}));
}

}  // namespace
}  // namespace graft
