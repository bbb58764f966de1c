"""Usage: ucp_sdk_check.py SDK_DIRECTORY RELEASE < PROFILES

Parses a JSON array of business profiles with one release's SDK, and prints an array with each one's
validation error or null. It is a process of its own because the SDKs share a package name.
"""

import json
import sys

from pydantic import ValidationError


def parse_profile(release, profile):
    if release == "2026-01-11":
        from ucp_sdk.models.discovery.profile_schema import UcpDiscoveryProfile

        UcpDiscoveryProfile.model_validate(profile)
        return
    # The SDKs of 2026-01-23 and 2026-04-08 have a model for the `ucp` member only.
    from ucp_sdk.models.schemas.ucp import BusinessSchema

    BusinessSchema.model_validate(profile["ucp"])
    if release >= "2026-08-25":
        from ucp_sdk.models.schemas.profile import UcpProfileDocument

        UcpProfileDocument.model_validate(profile)


def find_error(release, profile):
    try:
        parse_profile(release, profile)
    except ValidationError as error:
        return str(error)
    return None


if __name__ == "__main__":
    sys.path.insert(0, sys.argv[1])
    json.dump([find_error(sys.argv[2], profile) for profile in json.load(sys.stdin)], sys.stdout)
