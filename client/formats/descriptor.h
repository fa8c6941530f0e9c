#pragma once

#include <unistd.h>

#include <cerrno>
#include <string_view>
#include <system_error>

namespace telemat::formats {

/// The result of a system call, unless it failed.
template <class T>
T checked(T result) {
  if (result < 0) throw std::system_error(errno, std::generic_category());
  return result;
}

class Descriptor {
 public:
  explicit Descriptor(int number) : number_(checked(number)) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { close(number_); }

  int get() const { return number_; }

 private:
  int number_;
};

inline void write_all(int descriptor, std::string_view bytes) {
  while (!bytes.empty())
    bytes.remove_prefix(checked(write(descriptor, bytes.data(), bytes.size())));
}

}  // namespace telemat::formats
