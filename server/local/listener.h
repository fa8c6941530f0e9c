#pragma once

#include <string>

#include "core/error.h"
#include "server/local/descriptor.h"

namespace telemat::local {

/// A listening Unix socket of type SOCK_SEQPACKET, which any user may connect to. It never blocks.
class Listener {
 public:
  Listener() = default;
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener() { remove_file(); }

  /// An empty `directory` is the abstract namespace.
  Status open(const std::string& directory, const std::string& name);
  void remove_file();

  int socket() const { return socket_.get(); }
  /// The path, or "@" and the abstract name.
  const std::string& address() const { return address_; }

 private:
  Descriptor socket_;
  std::string address_;
  bool has_file_ = false;
};

}  // namespace telemat::local
