"""Commands for whoever holds the data folder."""

from argparse import Namespace

from environments.common.errors import InputError
from environments.common.text import quoted
from webapp.accounts import people, tokens
from webapp.accounts.models import User
from webapp.cli import install


def token(arguments: Namespace) -> None:
    print(tokens.create(install.prepare(), None, "Command line")[1])


def reset_link(arguments: Namespace) -> None:
    install.prepare()
    user = User.objects.filter(username=arguments.username).first()
    if user is None:
        raise InputError(f"there is no user {quoted(arguments.username)}")
    print(people.reset_path(user))
