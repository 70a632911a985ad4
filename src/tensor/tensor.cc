#include "graft/tensor.h"

#include <atomic>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>

#include "graft/error.h"
#include "graft/format.h"
#include "tensor/numbers.h"
#include "tensor/storage.h"

namespace graft {
namespace {

static_assert(std::endian::native == std::endian::little, "ONNX data is used as it is stored");

class Buffer final : public Storage {
 public:
  explicit Buffer(std::string bytes) : bytes_(std::move(bytes)) {}

  void read(uint64_t offset, std::span<char> out) const override {
    bytes_.copy(out.data(), out.size(), offset);
  }
  void stream(uint64_t offset, uint64_t length, ByteSink& sink) const override {
    sink.write(std::string_view(bytes_).substr(offset, length));
  }
  std::string identity() const override { return text("#{}", serial_); }

 private:
  static inline std::atomic<uint64_t> next_serial = 0;

  std::string bytes_;
  uint64_t serial_ = next_serial++;
};

// Calls `visit` with a value of the C++ type that stores one element.
template <class Visit>
auto with_stored_type(DType dtype, Visit visit) {
  switch (dtype) {
    case DType::float32:
      return visit(float{});
    case DType::float64:
      return visit(double{});
    case DType::boolean:
    case DType::uint8:
      return visit(uint8_t{});
    case DType::int8:
      return visit(int8_t{});
    case DType::float16:
    case DType::bfloat16:
    case DType::uint16:
      return visit(uint16_t{});
    case DType::int16:
      return visit(int16_t{});
    case DType::uint32:
      return visit(uint32_t{});
    case DType::int32:
      return visit(int32_t{});
    case DType::uint64:
      return visit(uint64_t{});
    case DType::int64:
      return visit(int64_t{});
    default:
      throw Error(text("{} elements cannot be used as numbers", dtype));
  }
}

bool is_half(DType dtype) { return dtype == DType::float16 || dtype == DType::bfloat16; }

// C++ leaves float-to-integer conversion undefined out of range; here it gives 0 or wraps.
template <class To, class From>
To convert(From number) {
  if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    return static_cast<To>(std::abs(number) < 0x1p63 ? static_cast<int64_t>(number) : 0);
  } else {
    return static_cast<To>(number);
  }
}

template <class Number>
std::string encode(DType dtype, const std::vector<Number>& elements) {
  return with_stored_type(dtype, [&]<class Stored>(Stored stored) {
    std::string bytes(elements.size() * sizeof(Stored), '\0');
    for (size_t i = 0; i < elements.size(); ++i) {
      if (is_half(dtype)) {
        stored = static_cast<Stored>(encode_half(dtype, static_cast<double>(elements[i])));
      } else {
        stored = dtype == DType::boolean ? Stored(elements[i] != 0) : convert<Stored>(elements[i]);
      }
      std::memcpy(&bytes[i * sizeof(Stored)], &stored, sizeof(Stored));
    }
    return bytes;
  });
}

template <class Number>
std::vector<Number> decode(const Tensor& tensor) {
  const DType dtype = tensor.dtype();
  return with_stored_type(dtype, [&]<class Stored>(Stored stored) {
    const std::string bytes = tensor.bytes();
    std::vector<Number> elements(bytes.size() / sizeof(Stored));
    for (size_t i = 0; i < elements.size(); ++i) {
      std::memcpy(&stored, &bytes[i * sizeof(Stored)], sizeof(Stored));
      elements[i] = is_half(dtype) ? convert<Number>(decode_half(dtype, convert<uint16_t>(stored)))
                                   : convert<Number>(stored);
    }
    return elements;
  });
}

}  // namespace

std::shared_ptr<const Storage> buffer_of(std::string bytes) {
  return std::make_shared<Buffer>(std::move(bytes));
}

Tensor::Tensor(DType dtype, Ints shape, std::shared_ptr<const Storage> storage,
               std::shared_ptr<const TensorOrigin> origin)
    : dtype_(dtype),
      shape_(std::move(shape)),
      storage_(std::move(storage)),
      origin_(std::move(origin)) {}

Tensor Tensor::from_bytes(DType dtype, Ints shape, std::string bytes) {
  const uint64_t given = bytes.size();
  Tensor tensor(dtype, std::move(shape), buffer_of(std::move(bytes)));
  if (given != tensor.byte_size())
    throw Error(
        text("{}{} needs {} bytes, not {}", dtype, tensor.shape(), tensor.byte_size(), given));
  return tensor;
}

Tensor Tensor::from_reals(DType dtype, Ints shape, const std::vector<double>& elements) {
  return from_bytes(dtype, std::move(shape), encode(dtype, elements));
}

Tensor Tensor::from_ints(DType dtype, Ints shape, const Ints& elements) {
  return from_bytes(dtype, std::move(shape), encode(dtype, elements));
}

int64_t Tensor::size() const {
  return std::accumulate(shape_.begin(), shape_.end(), int64_t{1}, std::multiplies<>());
}

uint64_t Tensor::byte_size() const {
  return (static_cast<uint64_t>(size()) * static_cast<uint64_t>(bit_width(dtype_)) + 7) / 8;
}

std::string Tensor::bytes() const {
  if (!storage_) throw Error(text("a {} tensor has no bytes to read", dtype_));
  std::string result(byte_size(), '\0');
  if (!result.empty()) storage_->read(0, result);
  return result;
}

std::vector<double> Tensor::reals() const { return decode<double>(*this); }

Ints Tensor::ints() const { return decode<int64_t>(*this); }

}  // namespace graft
