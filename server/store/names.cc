#include "server/store/names.h"

#include <algorithm>
#include <set>

namespace telemat {
namespace {

bool has_control_character(const std::string& name) {
  unsigned char previous = 0;
  return std::ranges::any_of(name, [&](unsigned char byte) {
    const bool upper_range = std::exchange(previous, byte) == 0xc2 && byte < 0xa0;
    return byte < 0x20 || byte == 0x7f || upper_range;
  });
}

Status check_name(const std::string& name) {
  if (name.empty() || name.size() > kMaxNameBytes || has_control_character(name)) {
    return error(reason::kBadName, quote(name), " cannot be a name: use 1 to ", kMaxNameBytes,
                 " bytes with no control characters");
  }
  return OkStatus();
}

/// Generation 0 stands for a name that does not exist.
Status check_generation(const std::string& name, std::optional<std::uint64_t> wanted,
                        std::uint64_t actual) {
  if (!wanted || *wanted == actual) return OkStatus();
  const auto words = [](std::uint64_t generation) {
    return generation == 0 ? std::string("absent") : absl::StrCat("at generation ", generation);
  };
  return error(reason::kGenerationMismatch, quote(name), " is ", words(actual),
               ", and the request needs it ", words(*wanted), "; read it again");
}

}  // namespace

StatusOr<Resident> Names::find(const Tenant& tenant, const NamedId& id) const {
  RETURN_IF_ERROR(check_name(id.name));
  const auto found = residents_.find({tenant, id.name});
  if (found == residents_.end()) {
    return error(reason::kNameNotFound, "there is no tensor named ", quote(id.name));
  }
  RETURN_IF_ERROR(check_generation(id.name, id.generation, found->second.info.generation));
  return found->second;
}

std::vector<TensorInfo> Names::list(const Tenant& tenant, const std::string& prefix,
                                    const std::string& after, std::size_t most) const {
  std::vector<TensorInfo> page;
  for (auto at = after < prefix ? residents_.lower_bound({tenant, prefix})
                                : residents_.upper_bound({tenant, after});
       at != residents_.end() && page.size() < most; ++at) {
    if (at->first.first != tenant || !at->first.second.starts_with(prefix)) break;
    page.push_back(at->second.info);
  }
  return page;
}

Status Names::check(const Tenant& tenant, std::span<const NameWrite> writes) const {
  std::set<std::string_view> seen;
  std::size_t count = residents_.size();
  for (const NameWrite& write : writes) {
    RETURN_IF_ERROR(check_name(write.name));
    if (!seen.insert(write.name).second) {
      return error(reason::kBadRequest, "the job writes ", quote(write.name), " twice");
    }
    const auto found = residents_.find({tenant, write.name});
    const bool exists = found != residents_.end();
    RETURN_IF_ERROR(check_generation(write.name, write.if_generation,
                                     exists ? found->second.info.generation : 0));
    if (!exists && ++count > max_names_) {
      return error(reason::kLimitExceeded, "the server holds at most ", max_names_,
                   " named tensors (--max-tensors); delete some");
    }
  }
  return OkStatus();
}

std::uint64_t Names::write(const Tenant& tenant, const std::string& name, Resident resident) {
  resident.info.name = name;
  resident.info.generation = next_generation_;
  residents_.insert_or_assign({tenant, name}, std::move(resident));
  return next_generation_++;
}

Status Names::erase(const Tenant& tenant, const NamedId& id) {
  RETURN_IF_ERROR(find(tenant, id).status());
  residents_.erase({tenant, id.name});
  return OkStatus();
}

}  // namespace telemat
