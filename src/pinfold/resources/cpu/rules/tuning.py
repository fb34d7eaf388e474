"""A claim's tuning, which its CPU grant carries. `resources/quiet/` puts it in force, and judges it."""

from collections.abc import Mapping

from pinfold.config.quiet import QuietConfig
from pinfold.model.claim import Claim
from pinfold.model.device import CpuOffer
from pinfold.model.errors import ClaimError, InvalidClaimError
from pinfold.model.tuning import NO_TUNING, Tuned
from pinfold.resources.cpu.rules.grant import CpuGrant, Share
from pinfold.resources.cpu.rules.parameters import parameters_for


def keeps_interrupts(claim: Claim) -> bool:
    requests = (result.request for result in claim.results if not result.admin_access)
    try:
        return any(parameters_for(claim, name).tuning.keep_interrupts for name in requests)
    except InvalidClaimError:  # Its allocation refuses it, and says more.
        return False


def require_allowed(grant: CpuGrant, offer: CpuOffer, config: QuietConfig) -> None:
    """For a new grant only: one that is held keeps its tuning when the limits change."""
    for share in (share for share in grant.shares if share.tuning != NO_TUNING):
        if not config.enabled:
            problem = "this node has no quiet CPUs or power settings; have an admin set quietCPUs"
        elif not offer.reserved:
            problem = "this node reserves no CPU for the host; have an admin set reservedCPUs"
        elif share.tuning.keep_interrupts and not share.tuning.pci_addresses:
            problem = (
                "keepInterrupts needs a device with the attribute pciBusID in the same claim; "
                "add a request for the NIC, or drop it"
            )
        elif not (problem := config.refusal(share.tuning) or ""):
            continue
        raise ClaimError(f"request {share.request!r}: {problem}")


def verdict_on(grant: CpuGrant, tuned: Mapping[str, Tuned]) -> Tuned | None:
    """None until the host has been looked at. An earlier grant of the claim may have had other CPUs."""
    verdict = tuned.get(grant.claim.uid)
    return verdict if verdict and verdict.cpus == grant.held else None


def tuning_facts(share: Share, verdict: Tuned | None) -> dict[str, str]:
    if not share.tuning.quiet:
        return {}
    found = verdict.disturbances if verdict else ()
    facts = {
        "quiet": "true",
        "disturbedBy": ",".join(one.name for one in found),
        "bootArguments": " ".join(one.boot_argument for one in found if one.boot_argument),
    }
    return {name: fact for name, fact in facts.items() if fact}
