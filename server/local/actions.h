#pragma once

#include <memory>
#include <optional>

#include "core/ration.h"
#include "server/engine/engine.h"
#include "server/local/packets.h"
#include "server/local/region_table.h"
#include "server/local/replies.h"

namespace telemat::local {

Status too_many_connections(const Ration& seats);

/// Does what one connection asks for, on the socket thread. A method that returns OK answers the
/// request, at once or later; after an error that is left to the caller.
class Actions {
 public:
  /// `client` differs for each connection. From its hello on, it holds one of `seats`.
  Actions(Engine& engine, Mapper& mapper, Ration& seats, std::uint64_t client,
          std::shared_ptr<Replies> replies)
      : engine_(engine),
        mapper_(mapper),
        seats_(seats),
        client_(client),
        replies_(std::move(replies)) {}
  Actions(const Actions&) = delete;
  Actions& operator=(const Actions&) = delete;
  /// Cancels the copies. Each region goes once the devices have let go of it.
  ~Actions();

  Status hello(std::uint64_t tag, const v1::LocalHello& request);
  bool greeted() const { return tenant_.has_value(); }
  /// Whether the server has ceased to accept the token that the ticket was given for.
  bool revoked();

  // These need the hello first.
  Status attach(std::uint64_t tag, const v1::LocalAttach& request, Packet& packet);
  Status detach(std::uint64_t tag, const v1::LocalDetach& request);
  Status upload(std::uint64_t tag, const v1::LocalUpload& request);
  Status download(std::uint64_t tag, const v1::LocalDownload& request);
  Status cancel(std::uint64_t tag, const v1::LocalCancel& request);

 private:
  bool is_accepted(const Tenant& tenant);
  StatusOr<HostMemory> find(const v1::SharedRange& range);

  Engine& engine_;
  Mapper& mapper_;
  Ration& seats_;
  const std::uint64_t client_;
  std::optional<Tenant> tenant_;
  Credentials shown_;
  std::uint64_t accepted_at_ = 0;  ///< An Access::revision.
  // Completions, which may outlive the connection, share these.
  const std::shared_ptr<Replies> replies_;
  const std::shared_ptr<RegionTable> regions_ = std::make_shared<RegionTable>();
};

}  // namespace telemat::local
