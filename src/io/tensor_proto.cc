// Tensors and types, to and from their protobuf messages.
#include <cstring>

#include "graft/error.h"
#include "graft/text.h"
#include "io/proto.h"
#include "ir/symbolic.h"

namespace graft {
namespace {

using Encoding = TensorOrigin::Encoding;

// Calls `visit(field, bytes)` with the typed field for `dtype`, and the size that one of its
// entries has in `raw_data`.
template <class Visit>
void with_typed_field(DType dtype, onnx::TensorProto& proto, Visit visit) {
  const auto bytes = static_cast<size_t>(std::max(bit_width(dtype) / 8, 1));
  if (dtype == DType::float32 || dtype == DType::complex64) {
    visit(*proto.mutable_float_data(), sizeof(float));
  } else if (dtype == DType::float64 || dtype == DType::complex128) {
    visit(*proto.mutable_double_data(), sizeof(double));
  } else if (dtype == DType::int64) {
    visit(*proto.mutable_int64_data(), bytes);
  } else if (dtype == DType::uint32 || dtype == DType::uint64) {
    visit(*proto.mutable_uint64_data(), bytes);
  } else {
    visit(*proto.mutable_int32_data(), bytes);
  }
}

bool holds_elements(uint32_t field, DType dtype) {
  if (field == wire::kFloatData) return dtype == DType::float32 || dtype == DType::complex64;
  return field == wire::kRawData || dtype == DType::float64 || dtype == DType::complex128;
}

std::string take_typed_elements(DType dtype, onnx::TensorProto& proto) {
  std::string bytes;
  with_typed_field(dtype, proto, [&](auto& field, size_t entry_bytes) {
    bytes.reserve(static_cast<size_t>(field.size()) * entry_bytes);
    for (const auto& entry : field)
      bytes.append(reinterpret_cast<const char*>(&entry), entry_bytes);
    std::remove_reference_t<decltype(field)>().Swap(&field);
  });
  return bytes;
}

void check_shape(const Ints& shape, const std::string& what) {
  constexpr double kMostElements = 0x1p55;  // So that a size in bits fits 64 bits.
  double count = 1;
  for (const int64_t size : shape) {
    count *= static_cast<double>(std::max<int64_t>(size, 1));
    if (size < 0 || count > kMostElements)
      throw Error(text("{} has the impossible shape {}", what, shape));
  }
}

std::map<std::string, std::string> take_external_entries(onnx::TensorProto& proto) {
  std::map<std::string, std::string> entries;
  for (const auto& entry : proto.external_data()) entries[entry.key()] = entry.value();
  proto.clear_external_data();
  proto.clear_data_location();
  proto.clear_raw_data();
  return entries;
}

std::shared_ptr<const TensorOrigin> origin_of(Encoding encoding, const onnx::TensorProto& rest) {
  return std::make_shared<TensorOrigin>(TensorOrigin{encoding, rest.SerializeAsString()});
}

void visit_parts(onnx::SparseTensorProto& tensor, const VisitTensor& visit) {
  visit(*tensor.mutable_values());
  visit(*tensor.mutable_indices());
}

}  // namespace

Tensor tensor_from_proto(onnx::TensorProto& proto, const TensorSources& sources,
                         const std::string& what) {
  const auto dtype = static_cast<DType>(proto.data_type());
  const Ints shape(proto.dims().begin(), proto.dims().end());
  check_shape(shape, what);
  proto.clear_dims();
  proto.clear_data_type();
  const uint64_t needed = Tensor(dtype, shape, nullptr).byte_size();

  if (proto.data_location() == onnx::TensorProto::EXTERNAL) {
    if (bit_width(dtype) == 0)
      throw Error(text("{} is external, but {} has no fixed size", what, dtype));
    auto storage = sources.data_files.open(take_external_entries(proto), needed, what);
    return {dtype, shape, std::move(storage), origin_of(Encoding::external, proto)};
  }

  std::optional<wire::Blob> blob;
  if (const wire::Blob* found = sources.blobs.find(proto.raw_data())) blob = *found;
  const bool is_opaque = bit_width(dtype) == 0 || proto.has_segment();
  if (blob && (is_opaque || !holds_elements(blob->field, dtype))) {
    std::string field;
    std::exchange(blob, std::nullopt)->append_to(field);
    proto.clear_raw_data();
    if (!proto.MergeFromString(field)) throw Error(what + " has data that protobuf cannot parse");
  }
  // Six-bit elements are packed in `raw_data` but not in their typed field.
  if (is_opaque || (bit_width(dtype) == 6 && !proto.has_raw_data()))
    return {dtype, shape, nullptr, origin_of(Encoding::verbatim, proto)};

  const bool raw = blob ? blob->field == wire::kRawData : proto.has_raw_data();
  if (!blob) {
    std::string bytes =
        raw ? std::move(*proto.mutable_raw_data()) : take_typed_elements(dtype, proto);
    const uint64_t length = bytes.size();
    blob = {buffer_of(std::move(bytes)), length};
  }
  if (blob->length != needed)
    throw Error(text("{} is {}{} and needs {} bytes, but has {}", what, dtype, shape, needed,
                     blob->length));
  proto.clear_raw_data();
  return {dtype, shape, blob->storage, origin_of(raw ? Encoding::raw : Encoding::typed, proto)};
}

void describe_tensor(const Tensor& tensor, onnx::TensorProto& proto) {
  if (tensor.origin()) proto.ParseFromString(tensor.origin()->carried);
  proto.set_data_type(static_cast<int32_t>(tensor.dtype()));
  proto.mutable_dims()->Add(tensor.shape().begin(), tensor.shape().end());
}

void embed_elements(const Tensor& tensor, onnx::TensorProto& proto) {
  if (!is_readable(tensor)) return;
  std::string bytes = tensor.bytes();
  if (!tensor.origin() || tensor.origin()->encoding != Encoding::typed) {
    proto.set_raw_data(std::move(bytes));
    return;
  }
  const bool is_signed = tensor.dtype() == DType::int8 || tensor.dtype() == DType::int16;
  with_typed_field(tensor.dtype(), proto, [&](auto& field, size_t entry_bytes) {
    for (size_t at = 0; at < bytes.size(); at += entry_bytes) {
      const bool negative = is_signed && static_cast<int8_t>(bytes[at + entry_bytes - 1]) < 0;
      auto* entry = field.Add();
      std::memset(entry, negative ? 0xff : 0, sizeof(*entry));
      std::memcpy(entry, &bytes[at], entry_bytes);
    }
  });
}

void refer_to(const std::string& location, uint64_t offset, uint64_t length,
              onnx::TensorProto& proto) {
  const auto add = [&](const char* key, const std::string& value) {
    onnx::StringStringEntryProto& entry = *proto.add_external_data();
    entry.set_key(key);
    entry.set_value(value);
  };
  add("location", location);
  add("offset", std::to_string(offset));
  add("length", std::to_string(length));
  proto.set_data_location(onnx::TensorProto::EXTERNAL);
}

void for_each_tensor(onnx::AttributeProto& attribute, const VisitTensor& visit) {
  if (attribute.has_t()) visit(*attribute.mutable_t());
  if (attribute.has_sparse_tensor()) visit_parts(*attribute.mutable_sparse_tensor(), visit);
  if (attribute.has_g()) for_each_tensor(*attribute.mutable_g(), visit);
  for (auto& tensor : *attribute.mutable_tensors()) visit(tensor);
  for (auto& tensor : *attribute.mutable_sparse_tensors()) visit_parts(tensor, visit);
  for (auto& graph : *attribute.mutable_graphs()) for_each_tensor(graph, visit);
}

void for_each_tensor(onnx::GraphProto& graph, const VisitTensor& visit) {
  for (auto& tensor : *graph.mutable_initializer()) visit(tensor);
  for (auto& tensor : *graph.mutable_sparse_initializer()) visit_parts(tensor, visit);
  for (auto& node : *graph.mutable_node())
    for (auto& attribute : *node.mutable_attribute()) for_each_tensor(attribute, visit);
}

Type type_from_proto(const onnx::TypeProto& proto) {
  if (!proto.has_tensor_type()) {
    const bool unset = proto.value_case() == onnx::TypeProto::VALUE_NOT_SET;
    return {.non_tensor = unset ? std::string() : proto.SerializeAsString()};
  }
  Type type{static_cast<DType>(proto.tensor_type().elem_type())};
  if (!proto.tensor_type().has_shape()) return type;
  Shape& shape = type.shape.emplace();
  for (const auto& dim : proto.tensor_type().shape().dim()) {
    // Some exporters write -1 or "?" for a size that they do not know.
    if (dim.has_dim_value() && dim.dim_value() >= 0) {
      shape.emplace_back(dim.dim_value());
    } else if (dim.dim_param().empty() || dim.dim_param() == "?") {
      shape.push_back(Dim::blank());
    } else {
      shape.push_back(Dim::named(dim.dim_param()));
    }
  }
  return type;
}

const Type& DeclaredTypes::of(const std::string& declaration) {
  const auto [entry, is_new] = types_.try_emplace(declaration);
  if (is_new) {
    onnx::ValueInfoProto proto;
    proto.ParseFromString(declaration);
    entry->second = type_from_proto(proto.type());
  }
  return entry->second;
}

const Type* DeclaredTypes::find(std::string_view declaration) const {
  const auto found = types_.find(declaration);
  return found == types_.end() ? nullptr : &found->second;
}

void type_to_proto(const Type& type, onnx::TypeProto& proto) {
  proto.Clear();
  if (!type.non_tensor.empty()) proto.ParseFromString(type.non_tensor);
  if (type.dtype == DType::undefined) return;
  onnx::TypeProto::Tensor& tensor = *proto.mutable_tensor_type();
  tensor.set_elem_type(static_cast<int32_t>(type.dtype));
  if (!type.shape) return;
  onnx::TensorShapeProto& shape = *tensor.mutable_shape();
  for (const Dim& dim : *type.shape) {
    onnx::TensorShapeProto::Dimension& out = *shape.add_dim();
    if (dim.value()) {
      out.set_dim_value(*dim.value());
    } else if (is_plain(dim)) {
      out.set_dim_param(as_symbol(dim) ? as_symbol(dim)->name : to_string(dim));
    }
  }
}

}  // namespace graft
