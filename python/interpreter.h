// The ways out of the interpreter and back in.
//
// Before Python 3.14, a daemon thread that asks for the GIL during shutdown is
// unwound by pthread_exit, which C++ frames do not survive. Here it is parked,
// as later versions do.

#ifndef WEFT_PYTHON_INTERPRETER_H_
#define WEFT_PYTHON_INTERPRETER_H_

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <array>
#include <utility>

namespace weft::python {

namespace nb = nanobind;

// Makes a call of Python's C API that can run Python code.
template <class Call>
auto Parking(Call call) {
  try {
    return call();
  } catch (...) {
    for (;;) pause();
  }
}

class WithoutGil {
 public:
  WithoutGil() = default;
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil() {
    Parking([this] { PyEval_RestoreThread(thread_); });
  }

 private:
  PyThreadState* const thread_ = PyEval_SaveThread();
};

template <class Function>
auto Unlocked(Function function) {
  const WithoutGil released;
  return function();
}

// Takes a new reference, or raises the error that null stands for.
inline nb::object Checked(PyObject* result) {
  if (result == nullptr) nb::raise_python_error();
  return nb::steal(result);
}

template <class... Objects>
nb::object CallPython(nb::handle function, const Objects&... arguments) {
  const std::array<PyObject*, sizeof...(Objects)> list = {arguments.ptr()...};
  return Checked(Parking([&] {
    return PyObject_Vectorcall(function.ptr(), list.data(), list.size(),
                               nullptr);
  }));
}

// A reference that may be the last to an object of the program's.
class Reference {
 public:
  explicit Reference(nb::object object = {}) : object_(object.release()) {}
  Reference(Reference&& other) noexcept
      : object_(std::exchange(other.object_, {})) {}
  Reference& operator=(Reference other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Reference() {
    Parking([this] { Py_XDECREF(object_.ptr()); });
  }

  nb::handle get() const { return object_; }

 private:
  nb::handle object_;
};

// A name of the package's Python part, which is imported first. It lives for
// good, so a static may hold it. No Python code runs here: that could pass the
// GIL to a thread that then waits for the same static.
inline nb::handle FromPackage(const char* module, const char* name) {
  PyObject* const found =
      PyDict_GetItemString(PyImport_GetModuleDict(), module);
  if (found == nullptr) throw nb::import_error(module);
  return nb::getattr(found, name).release();
}

}  // namespace weft::python

#endif  // WEFT_PYTHON_INTERPRETER_H_
