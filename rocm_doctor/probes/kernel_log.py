"""What the kernel said about the GPU and about memory, where this user may read it."""

import re
import time

from rocm_doctor.environment.host import Host

SECONDS_ALLOWED = 3
BOOT_SECONDS = 90  # What the driver says as it starts holds until the next boot.
# Most distributions keep dmesg for root, and let the groups adm and systemd-journal read the journal.
_READERS = (("dmesg",), ("journalctl", "--dmesg", "--quiet", "--no-pager", "--output=short-monotonic"))
_ENTRY = re.compile(r"^\[ *(\d+\.\d+)\] (?:\S+ kernel: )?(.*)$", re.MULTILINE)
_OURS = re.compile(r"(?i)amdgpu|kfd|out of memory|oom-kill|AMD-Vi|segfault at .* in lib(amdhip|hsa|torch|roc|hip)")


def kernel_log(host: Host, since: float, until: float) -> str:
    """Read the kernel's lines of the boot, and those between two times of the wall clock, if it was running."""
    booted = time.time() - time.monotonic()
    for program, *options in _READERS if until > booted else ():
        path = host.which(program)
        if path and (entries := _ENTRY.findall(host.run([path, *options], SECONDS_ALLOWED).stdout)):
            return "\n".join(
                text
                for stamp, text in entries
                if (float(stamp) < BOOT_SECONDS or since <= booted + float(stamp) <= until) and _OURS.search(text)
            )
    return ""
