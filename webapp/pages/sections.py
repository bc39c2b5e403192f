"""A project's main pages, by route. The sidebar, the settings' tabs and the palette list them."""

from webapp.accounts.access import Access

MAIN = {
    "project-home": "Home",
    "environments": "Environments",
    "suites": "Suites",
    "runs": "Runs",
    "find": "Find",
    "review": "Review",
}
SETTINGS = {"models": "Models and agents", "team": "Team", "tokens": "API"}
FOR_ADMINISTRATORS = {"webhooks": "Webhooks", "system": "System"}


def settings_for(access: Access) -> dict[str, str]:
    return SETTINGS | (FOR_ADMINISTRATORS if access.is_administrator else {})
