#pragma once

#include <atomic>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>

#include "server/engine/certificates.h"
#include "server/engine/state.h"
#include "server/store/roster.h"

namespace telemat {

struct AccessRules {
  std::optional<Roster> roster{};                      ///< Tokens are off without one.
  std::shared_ptr<const Certificates> certificates{};  ///< TLS is off without them.
  bool allow_anonymous = false;

  bool trusts_certificates() const { return certificates && certificates->client_ca; }
  bool tells_callers_apart() const { return roster || trusts_certificates(); }
};

/// Knows who may call, and on what terms. Until it is given rules, every caller is the anonymous
/// tenant. Thread-safe; only `set` takes the engine's lock.
class Access {
 public:
  /// Dropping it waits for a call of its function that is under way.
  using Watch = std::shared_ptr<void>;

  explicit Access(EngineState& state) : state_(state) {}

  /// Call it before any server starts, and again at any time, but never to turn TLS or the client
  /// CA on or off. It returns once every watcher has been told.
  void set(AccessRules rules);
  std::shared_ptr<const AccessRules> rules() const;

  StatusOr<Caller> identify(const Credentials& shown) const;

  /// It grows with each `set`. What `identify` said holds for as long as this stays the same.
  std::uint64_t revision() const { return revision_; }

  /// Calls `changed` after each `set`, on its thread. The result must not outlive this.
  Watch watch(std::function<void()> changed);

 private:
  EngineState& state_;
  mutable std::mutex rules_mutex_;
  std::shared_ptr<const AccessRules> rules_ = std::make_shared<AccessRules>();
  std::atomic<std::uint64_t> revision_ = 0;
  std::mutex watchers_mutex_;  ///< Held throughout `set`.
  std::list<std::function<void()>> watchers_;
};

/// For what was let in, and would not be now.
inline Status token_revoked() {
  return error(reason::kBadCredentials, "the token has been revoked");
}

/// The digest of the token in the value of an authorization header: "Bearer TOKEN", or, if
/// `or_basic`, a Basic password.
StatusOr<TokenDigest> token_in_header(std::string_view value, bool or_basic = false);

}  // namespace telemat
