#include <type_traits>

#include "bindings/bindings.hpp"
#include "core/device.hpp"

namespace py = pybind11;

namespace fastchan {
namespace {

class PythonCaller final : public Caller {
 public:
  explicit PythonCaller(py::handle host) : host_(host) { stream = host.attr("stream").cast<std::uintptr_t>(); }

  void poll(double share_done) override {
    const py::gil_scoped_acquire gil;
    if (PyErr_CheckSignals() != 0) throw py::error_already_set();
    host_.attr("progress")(share_done);
  }

  char* allocate(Index bytes) override {
    const py::gil_scoped_acquire gil;
    const py::object block = host_.attr("allocate")(bytes);
    blocks_.append(block);
    return static_cast<char*>(array_address(block, 1));
  }

 private:
  py::handle host_;
  py::list blocks_;
};

// Pointers come from arrays (None is null); arrays of structs are passed as bytes.
template <class Field>
Field convert(py::handle argument) {
  if constexpr (std::is_pointer_v<Field>) {
    using Element = std::remove_pointer_t<Field>;
    if (argument.is_none()) return nullptr;
    return static_cast<Field>(array_address(argument, std::is_class_v<Element> ? 1 : sizeof(Element)));
  } else {
    return argument.cast<Field>();
  }
}

// Converts to whichever number or pointer it initialises, so that a job's own definition types its arguments.
struct Argument {
  py::handle value;
  template <class Field, class = std::enable_if_t<std::is_scalar_v<Field>>>
  operator Field() const {
    return convert<Field>(value);
  }
};

template <class Job, class Indices, class = void>
constexpr bool kAccepts = false;
template <class Job, std::size_t... I>
constexpr bool kAccepts<Job, std::index_sequence<I...>, std::void_t<decltype(Job{(void(I), Argument{})...})>> = true;

// How many numbers and pointers a job holds, those of its nested structs included.
template <class Job, std::size_t N = 1>
constexpr std::size_t count_fields() {
  if constexpr (kAccepts<Job, std::make_index_sequence<N + 1>>) {
    return count_fields<Job, N + 1>();
  } else {
    return N;
  }
}

template <class Job, std::size_t... I>
void bind(py::module_& module, const char* name, std::index_sequence<I...> /*fields*/) {
  module.def(name, [](py::handle host, const py::args& fields) {
    if (fields.size() != sizeof...(I)) throw py::type_error("the arguments do not match the job's fields");
    const Job job{Argument{PyTuple_GET_ITEM(fields.ptr(), I)}...};
    PythonCaller caller(host);
    const py::gil_scoped_release release;
    execute(job, caller);
  });
}

}  // namespace

void bind_jobs(py::module_& module) {
#define FASTCHAN_BIND(Job) bind<Job>(module, #Job, std::make_index_sequence<count_fields<Job>()>{});
  FASTCHAN_ITEM_JOBS(FASTCHAN_BIND)
  FASTCHAN_BIND(Bounds)
  FASTCHAN_BIND(Quantize)
  FASTCHAN_BIND(SortKeys)
  module.attr("POINT_BYTES") = sizeof(Point);
  module.attr("SPAN_BYTES") = sizeof(Span);
  module.attr("NODE_BYTES") = sizeof(Node);
}

}  // namespace fastchan
