#include "weft/transport/internal/group/launcher.h"

#include <sys/socket.h>

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "weft/transport/internal/base/text.h"

namespace weft::internal {
namespace {

// Below Linux's ephemeral ports, which outgoing connections take at random.
constexpr int kFirstDerivedPort = 20000;
constexpr int kDerivedPorts = 10000;

// Reads variables without their surrounding spaces, and keeps the first
// complaint. One that is blank counts as unset.
class Environment {
 public:
  explicit Environment(absl::FunctionRef<const char*(const char*)> lookup)
      : lookup_(lookup) {}

  std::string Optional(const char* name) const {
    const char* value = lookup_(name);
    return std::string(Trim(value ? value : ""));
  }
  bool Has(const char* name) const { return !Optional(name).empty(); }

  std::string Required(const char* name) {
    if (!Has(name)) Complain(absl::StrFormat("%s is not set", name));
    return Optional(name);
  }

  int Number(const char* name, int least, int most) {
    int number = 0;
    if (absl::SimpleAtoi(Required(name), &number) && number >= least &&
        number <= most) {
      return number;
    }
    Reject(name, absl::StrFormat("a whole number from %d to %d", least, most));
    return least;
  }

  void Reject(const char* name, std::string_view expected) {
    Complain(absl::StrFormat("%s is %s, but must be %s", name,
                             Quote(Optional(name)), expected));
  }
  void Complain(const std::string& message) {
    status_.Update(absl::InvalidArgumentError(message));
  }
  const absl::Status& status() const { return status_; }

 private:
  absl::FunctionRef<const char*(const char*)> lookup_;
  absl::Status status_;
};

std::string HostPort(std::string_view host, int port) {
  const bool bare_ipv6 = host.find(':') != host.npos && !host.starts_with('[');
  return bare_ipv6 ? absl::StrFormat("[%s]:%d", host, port)
                   : absl::StrFormat("%s:%d", host, port);
}

// FNV-1a, because every member and every version must compute the same port.
int PortOf(std::string_view job_id) {
  uint32_t hash = 2166136261;
  for (const char c : job_id)
    hash = (hash ^ static_cast<uint8_t>(c)) * 16777619;
  return kFirstDerivedPort + static_cast<int>(hash % kDerivedPorts);
}

// "rack[2-3]n[07,09],login" gives "rack2n07". Empty if malformed.
std::string FirstNode(std::string_view list) {
  std::string node;
  while (!list.empty() && list.front() != ',') {
    if (list.front() == ']') return {};
    if (list.front() != '[') {
      node.push_back(list.front());
      list.remove_prefix(1);
      continue;
    }
    const size_t digits_end = list.find_first_not_of("0123456789", 1);
    const size_t close = list.find(']');
    if (close == list.npos || digits_end == 1) return {};
    node.append(list.substr(1, digits_end - 1));
    list.remove_prefix(close + 1);
  }
  return node;
}

// The root stays empty unless WEFT_ROOT gives it.
Launch ReadMember(Environment& environment, const char* rank,
                  const char* size) {
  Launch launch;
  launch.size = environment.Number(size, 1, kMaxGroupSize);
  launch.rank = environment.Number(rank, 0, launch.size - 1);
  launch.root = environment.Optional("WEFT_ROOT");
  if (launch.root.empty()) return launch;
  const size_t colon = launch.root.rfind(':');
  int port = 0;
  if (colon == 0 || colon == std::string::npos ||
      !absl::SimpleAtoi(launch.root.substr(colon + 1), &port) || port < 1 ||
      port > UINT16_MAX) {
    environment.Reject("WEFT_ROOT", "host:port, with a port from 1 to 65535");
  }
  return launch;
}

Launch FromTorchrun(Environment& environment) {
  Launch launch = ReadMember(environment, "RANK", "WORLD_SIZE");
  launch.job_id = environment.Optional("TORCHELASTIC_RUN_ID");
  if (launch.root.empty()) {
    const std::string host = environment.Required("MASTER_ADDR");
    // PyTorch's own store listens on MASTER_PORT.
    launch.root = HostPort(
        host, environment.Number("MASTER_PORT", 1, UINT16_MAX - 1) + 1);
  }
  return launch;
}

std::string RootOnThisHost(std::string_view local_host,
                           const std::string& job_id) {
  return HostPort(local_host.empty() ? "127.0.0.1" : local_host,
                  PortOf(job_id));
}

Launch FromMpirun(Environment& environment, std::string_view local_host) {
  Launch launch =
      ReadMember(environment, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE");
  launch.job_id = environment.Optional("PMIX_NAMESPACE");
  if (!launch.root.empty()) return launch;
  if (environment.Number("OMPI_COMM_WORLD_LOCAL_SIZE", 1, launch.size) !=
      launch.size) {
    environment.Complain(
        "the job spans several hosts, and mpirun does not say which has rank "
        "0; pass -x WEFT_ROOT=host:port");
  }
  launch.root = RootOnThisHost(local_host, launch.job_id);
  return launch;
}

// MPICH's launcher gives no job id. But every rank on a host has a socket to
// one process of the launcher's, whose id tells the host's jobs apart.
std::string HydraJobOnThisHost(const Environment& environment) {
  int socket = -1;
  ucred peer = {};
  socklen_t size = sizeof(peer);
  if (absl::SimpleAtoi(environment.Optional("PMI_FD"), &socket) &&
      getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0) {
    return absl::StrFormat("pmi.%d", peer.pid);
  }
  return environment.Optional("PMI_PORT");
}

Launch FromPmi(Environment& environment, std::string_view local_host) {
  Launch launch = ReadMember(environment, "PMI_RANK", "PMI_SIZE");
  if (!launch.root.empty()) return launch;
  if (launch.size > 1 &&
      (!environment.Has("MPI_LOCALNRANKS") ||
       environment.Number("MPI_LOCALNRANKS", 1, launch.size) != launch.size)) {
    environment.Complain(
        "PMI_RANK is set, the job may span several hosts, and its launcher "
        "does not say which has rank 0; pass -genv WEFT_ROOT host:port");
  }
  launch.job_id = HydraJobOnThisHost(environment);
  launch.root = RootOnThisHost(local_host, launch.job_id);
  return launch;
}

// srun sets PMI's variables too, if it is asked to, and knows more.
bool PmiIsSruns(const Environment& environment) {
  return !environment.Has("MPI_LOCALNRANKS") &&
         environment.Optional("PMI_RANK") ==
             environment.Optional("SLURM_PROCID") &&
         environment.Optional("PMI_SIZE") ==
             environment.Optional("SLURM_STEP_NUM_TASKS");
}

Launch FromSrun(Environment& environment) {
  Launch launch =
      ReadMember(environment, "SLURM_PROCID", "SLURM_STEP_NUM_TASKS");
  launch.job_id = environment.Required("SLURM_JOB_ID");
  launch.job_id.append(".").append(environment.Required("SLURM_STEP_ID"));
  if (launch.root.empty()) {
    const std::string node =
        FirstNode(environment.Required("SLURM_STEP_NODELIST"));
    if (node.empty()) {
      environment.Reject("SLURM_STEP_NODELIST", "a list such as node[01-04]");
    }
    launch.root = HostPort(node, PortOf(launch.job_id));
  }
  return launch;
}

}  // namespace

absl::StatusOr<Launch> ReadLaunch(
    absl::FunctionRef<const char*(const char*)> lookup,
    std::string_view local_host) {
  Environment environment(lookup);
  Launch launch;
  // Innermost first: srun can start mpirun's daemons, and either a torchrun.
  if (environment.Has("RANK")) {
    launch = FromTorchrun(environment);
  } else if (environment.Has("OMPI_COMM_WORLD_RANK")) {
    launch = FromMpirun(environment, local_host);
  } else if (environment.Has("PMI_RANK") && !PmiIsSruns(environment)) {
    launch = FromPmi(environment, local_host);
  } else if (environment.Has("SLURM_STEP_NUM_TASKS")) {
    launch = FromSrun(environment);
  } else if (environment.Has("SLURM_JOB_ID")) {
    return absl::FailedPreconditionError(
        "this is a Slurm job, but not a step of it (SLURM_STEP_NUM_TASKS is "
        "not set); start the program with srun");
  } else {
    return absl::FailedPreconditionError(
        "no launcher has set RANK, OMPI_COMM_WORLD_RANK, PMI_RANK or "
        "SLURM_PROCID; start the program with torchrun, mpirun or srun, or set "
        "RANK, WORLD_SIZE and WEFT_ROOT");
  }
  if (!environment.status().ok()) return environment.status();
  return launch;
}

}  // namespace weft::internal
