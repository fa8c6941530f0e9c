#include "server/local/actions.h"

#include "wire/tensors.h"

namespace telemat::local {

Status too_many_connections(const Ration& seats) {
  return error(reason::kBusy, "the local socket takes at most ", seats.limit(),
               " connections (--max-local-clients)", seats.note(), "; try again soon, or use gRPC");
}

Actions::~Actions() {
  regions_->close();
  if (!greeted()) return;
  seats_.give_back(*tenant_);
  engine_.direct_copies().cancel(client_, std::nullopt);
}

bool Actions::is_accepted(const Tenant& tenant) {
  const std::uint64_t revision = engine_.access().revision();
  const StatusOr<Caller> caller = engine_.access().identify(shown_);
  if (!caller.ok() || caller->tenant != tenant) return false;
  accepted_at_ = revision;
  return true;
}

bool Actions::revoked() {
  return greeted() && accepted_at_ != engine_.access().revision() && !is_accepted(*tenant_);
}

Status Actions::hello(std::uint64_t tag, const v1::LocalHello& request) {
  if (greeted()) return error(reason::kBadRequest, "only the first request may be a hello");
  ASSIGN_OR_RETURN(const LocalTicket ticket, engine_.local_tickets().redeem(request.ticket()));
  shown_ = ticket.shown;
  if (!is_accepted(ticket.tenant)) return token_revoked();
  if (!seats_.allows(ticket.tenant)) return too_many_connections(seats_);
  seats_.take(ticket.tenant);
  tenant_ = ticket.tenant;
  v1::LocalResponse response;
  response.set_proof(ticket.proof);
  replies_->answer(tag, OkStatus(), std::move(response));
  return OkStatus();
}

Status Actions::attach(std::uint64_t tag, const v1::LocalAttach& request, Packet& packet) {
  if (packet.descriptors.empty() && packet.lost_descriptors) {
    return error(reason::kBusy, "the server has too many open files to take the descriptor; try ",
                 "again soon");
  }
  if (packet.descriptors.size() != 1 || packet.lost_descriptors) {
    return error(reason::kBadDescriptor, "the attach came with ",
                 packet.descriptors.empty() ? "no descriptor" : "several descriptors",
                 "; send exactly one in its packet, with SCM_RIGHTS");
  }
  RETURN_IF_ERROR(regions_->check_room(replies_->load().attaches));
  mapper_.map({*tenant_, absl::StrCat(client_)}, std::move(packet.descriptors[0]),
              request.size_bytes(),
              [tag, replies = replies_, regions = regions_](StatusOr<RegionRef> region) {
                if (!region.ok()) return replies->answer(tag, region.status());
                v1::LocalResponse response;
                response.set_region((*region)->number);
                regions->add(*std::move(region));
                replies->answer(tag, OkStatus(), std::move(response));
              });
  return OkStatus();
}

Status Actions::detach(std::uint64_t tag, const v1::LocalDetach& request) {
  ASSIGN_OR_RETURN(const RegionRef region, regions_->remove(request.region()));
  region->on_gone = [tag, replies = replies_] { replies->answer(tag, OkStatus()); };
  return OkStatus();
}

StatusOr<HostMemory> Actions::find(const v1::SharedRange& range) {
  return regions_->find(range.region(), {range.offset(), range.size_bytes()});
}

Status Actions::upload(std::uint64_t tag, const v1::LocalUpload& request) {
  ASSIGN_OR_RETURN(HostMemory source, find(request.source()));
  if (!request.has_header()) return error(reason::kBadRequest, "an upload must have the header");
  const v1::UploadHeader& header = request.header();
  ASSIGN_OR_RETURN(const TensorType type, wire::decode(header.type()));
  Placement placement{.shard = header.shard()};
  if (header.has_device()) placement.device = header.device();
  const LeasedId id = wire::decode(header.tensor());
  ASSIGN_OR_RETURN(const Upload upload, engine_.uploads().open(*tenant_, id, type, placement));
  engine_.direct_copies().upload(
      {client_, tag}, upload, request.offset(), std::move(source),
      [tag, replies = replies_](const StatusOr<UploadProgress>& progress) {
        v1::LocalResponse response;
        response.set_complete(progress.ok() && progress->complete);
        replies->answer(tag, progress.status(), std::move(response));
      });
  return OkStatus();
}

Status Actions::download(std::uint64_t tag, const v1::LocalDownload& request) {
  ASSIGN_OR_RETURN(HostMemory target, find(request.target()));
  ASSIGN_OR_RETURN(const TensorRef ref, wire::decode(request.tensor()));
  engine_.direct_copies().download({client_, tag}, *tenant_, ref, request.offset(),
                                   std::move(target), request.provisional(),
                                   [tag, replies = replies_](const StatusOr<TensorInfo>& info) {
                                     replies->answer(tag, info.status());
                                   });
  return OkStatus();
}

Status Actions::cancel(std::uint64_t tag, const v1::LocalCancel& request) {
  if (replies_->answer_after(request.tag(), tag)) {
    engine_.direct_copies().cancel(client_, request.tag());
  } else {
    replies_->answer(tag, OkStatus());
  }
  return OkStatus();
}

}  // namespace telemat::local
