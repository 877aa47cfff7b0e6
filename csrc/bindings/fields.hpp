// Reads a job's fields from Python by name, and refuses any that the kernel could misread or overrun.
#pragma once

#include <array>
#include <limits>
#include <sstream>
#include <string>
#include <type_traits>
#include <vector>

#include "bindings/bindings.hpp"
#include "core/job.hpp"

namespace fastchan {

namespace py = pybind11;

// Arrays of structs arrive as bytes.
template <class T>
constexpr Dtype dtype_of() {
  if (std::is_class_v<T>) return {'u', 1};
  if (std::is_same_v<std::remove_const_t<T>, bool>) return {'b', 1};
  return {std::is_floating_point_v<T> ? 'f' : (std::is_signed_v<T> ? 'i' : 'u'), sizeof(T)};
}

inline std::string name_of(Dtype dtype) {
  const std::string bits = std::to_string(8 * dtype.bytes);
  switch (dtype.kind) {
    case 'b':
      return "bool";
    case 'c':
      return "complex" + bits;
    case 'f':
      return "float" + bits;
    case 'i':
      return "int" + bits;
    case 'u':
      return "uint" + bits;
    default:
      return "another type or byte order";
  }
}

// Interned once and never released, since they must outlive the interpreter's teardown.
template <class Struct>
const std::vector<py::handle>& field_names() {
  static const std::vector<py::handle> names = [] {
    std::vector<py::handle> found;
    std::istringstream list(Struct::kFields);
    for (std::string name; std::getline(list >> std::ws, name, ',');) {
      found.emplace_back(PyUnicode_InternFromString(name.c_str()));
    }
    return found;
  }();
  return names;
}

// Converts to any field, so that braces can count how many a struct has.
struct AnyField {
  template <class Field>
  operator Field() const;
};

template <class Struct, class... Fields>
auto has_more_than(Struct& /*own*/, Fields&... fields)
    -> decltype(Struct{(void(fields), AnyField{})..., AnyField{}}, std::true_type{});
std::false_type has_more_than(...);

// Calls visit(name, field) for each field in turn.
template <class Struct, class Visit>
void for_each_field(Struct& own, Visit visit) {
  own.visit_fields([&](auto&... fields) {
    static_assert(!decltype(has_more_than(own, fields...))::value, "FASTCHAN_FIELDS leaves a field out");
    const py::handle* name = field_names<Struct>().data();
    (visit(*name++, fields), ...);
  });
}

template <class Struct, class = void>
constexpr bool kHasCheck = false;
template <class Struct>
constexpr bool kHasCheck<Struct, std::void_t<decltype(&Struct::check)>> = true;

class JobReader final : public Needs {
 public:
  template <class Job>
  static Job read(py::handle given) {
    Job job{};
    JobReader reader(Job::kName);
    reader.read_struct(given, job);
    for (int i = 0; i < reader.num_arrays_; ++i) {
      const ArrayField& array = reader.arrays_[i];
      if (!array.has_length) throw std::logic_error(reader.label(array.path) + " has no length in the job's check");
    }
    return job;
  }

  void that(bool holds, const char* condition) override {
    if (!holds) throw py::value_error(std::string(job_) + " needs that " + condition);
  }

 private:
  using Path = std::array<PyObject*, 6>;  // the names that lead to a field, then nulls
  struct ArrayField {
    const void* view;
    Path path;
    bool has_length;
  };

  explicit JobReader(const char* job) : job_(job) {}

  std::string label(const Path& path) const {
    std::string text = job_;
    for (PyObject* name : path) text += name != nullptr ? "." + py::handle(name).cast<std::string>() : "";
    return text;
  }

  [[noreturn]] void refuse(const std::string& wanted, const std::string& found) const {
    throw py::type_error(label(path_) + " must be " + wanted + ", not " + found);
  }

  [[noreturn]] void refuse(const std::string& wanted, py::handle found) const {
    if (!found) throw py::type_error(label(path_) + " is missing");
    refuse(wanted, Py_TYPE(found.ptr())->tp_name);
  }

  void compare(const void* view, Index size, Index wanted, bool exactly) override {
    for (int i = 0; i < num_arrays_; ++i) {
      if (arrays_[i].view != view) continue;
      arrays_[i].has_length = true;
      if (size < 0 || size == wanted || (size > wanted && !exactly)) return;
      throw py::value_error(label(arrays_[i].path) + " has " + std::to_string(size) + " elements, and needs " +
                            (exactly ? "" : "at least ") + std::to_string(wanted));
    }
  }

  template <class Struct>
  void read_struct(py::handle given, Struct& own) {
    if (!given || std::string_view(Py_TYPE(given.ptr())->tp_name) != Struct::kName)
      refuse(std::string("a jobs.") + Struct::kName, given);
    const auto fields = py::reinterpret_steal<py::dict>(PyObject_GenericGetDict(given.ptr(), nullptr));
    if (!fields) throw py::error_already_set();
    std::size_t used = 0;
    const int depth = depth_++;
    for_each_field(own, [&](py::handle name, auto& field) {
      const py::handle value = PyDict_GetItem(fields.ptr(), name.ptr());
      used += value ? 1 : 0;
      path_.at(depth) = name.ptr();
      read_field(value, field);
    });
    path_[--depth_] = nullptr;
    if (used != fields.size()) {
      throw py::type_error(label(path_) + " has a field that is none of " + Struct::kFields);
    }
    if constexpr (kHasCheck<Struct>) own.check(*this);
  }

  template <class Field>
  void read_field(py::handle given, Field& field) {
    if constexpr (std::is_class_v<Field>) {
      read_struct(given, field);
    } else {
      // Floats may come from any number; whole numbers, which are all counts, places and keys, from whole ones only.
      py::detail::make_caster<Field> caster;
      const bool is_read = given && caster.load(given, std::is_floating_point_v<Field>);
      if constexpr (std::is_floating_point_v<Field> || std::is_same_v<Field, bool>) {
        if (!is_read) refuse(std::is_floating_point_v<Field> ? "a number" : "a bool", given);
        field = caster;
      } else {
        if (!given) refuse("", given);
        if (is_read) field = caster;
        if (!is_read || (field != 0 && !(field > 0))) {
          refuse("a whole number from 0 to " + std::to_string(std::numeric_limits<Field>::max()),
                 std::string(py::repr(given)));
        }
      }
    }
  }

  template <class T>
  void read_field(py::handle given, Optional<T>& field) {
    if (given && !given.is_none()) read_field(given, static_cast<View<T>&>(field));
  }

  template <class T>
  void read_field(py::handle given, View<T>& field) {
    const std::optional<ArrayInfo> array = given ? describe_array(given) : std::nullopt;
    if (!array) refuse(kArrayKind, given);
    constexpr Dtype kWanted = dtype_of<T>();
    constexpr Index kParts = sizeof(T) / kWanted.bytes;
    if (array->dtype.kind != kWanted.kind || array->dtype.bytes != kWanted.bytes) {
      refuse(name_of(kWanted), name_of(array->dtype));
    }
    if (!array->is_contiguous) refuse("C-ordered", "strided");
    if (!std::is_const_v<T> && !array->is_writable) refuse("writable", "read-only");
    if (array->size % kParts != 0 ||
        (array->size > 0 && reinterpret_cast<std::uintptr_t>(array->data) % alignof(T) != 0)) {
      refuse("whole, aligned elements", "parts of them");
    }
    field = {static_cast<T*>(array->data), array->size / kParts};
    arrays_.at(num_arrays_++) = {&field, path_, false};
  }

  const char* job_;
  Path path_{};
  int depth_ = 0, num_arrays_ = 0;
  std::array<ArrayField, 32> arrays_;
};

}  // namespace fastchan
