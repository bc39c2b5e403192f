"""Becoming a user, signing in, and passwords."""

from collections.abc import Callable
from typing import Any

from axes.utils import reset as reset_lockout
from django.conf import settings
from django.contrib import messages
from django.contrib.auth import login, views
from django.contrib.auth.decorators import login_required
from django.contrib.auth.forms import UserCreationForm
from django.forms import CharField, ModelForm, PasswordInput, ValidationError
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse_lazy
from django.utils.crypto import constant_time_compare
from django.views.decorators.http import require_http_methods

from environments.common.errors import InputError
from webapp.accounts import people, projects
from webapp.accounts.models import User


class NewUserForm(UserCreationForm):  # type: ignore[type-arg]
    class Meta:
        model = User
        fields = ["username", "email"]
        labels = {"email": "Email (optional)"}
        help_texts = {"username": "", "email": "Used only to reset your password."}

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fields["password1"].help_text = "At least 8 characters, and not a common one."
        self.fields["password2"].help_text = ""


def _sign_up(request: HttpRequest, store: Callable[[User], None], **context: Any) -> HttpResponse:
    form = NewUserForm(request.POST if request.method == "POST" else None)
    if form.is_valid():
        try:
            user = form.save(commit=False)
            store(user)
        except InputError as error:
            form.add_error(None, str(error))
        else:
            login(request, user, "django.contrib.auth.backends.ModelBackend")
            return redirect("home")
    return render(request, "accounts/sign_up.html", {"form": form, **context})


def _dead_link(request: HttpRequest) -> HttpResponse:
    return render(request, "accounts/dead_link.html", status=404)


@require_http_methods(["GET", "POST"])
def setup(request: HttpRequest, secret: str) -> HttpResponse:
    expected = people.setup_secret()
    if expected is None or not constant_time_compare(secret, expected):
        return _dead_link(request)
    return _sign_up(request, people.create_administrator)


@require_http_methods(["GET", "POST"])
def join(request: HttpRequest, secret: str) -> HttpResponse:
    if not (invitation := projects.find_invitation(secret)):
        return _dead_link(request)
    if not isinstance(request.user, User):
        return _sign_up(
            request, lambda user: projects.accept(invitation, user), invitation=invitation
        )
    if request.method == "GET":
        return render(request, "accounts/sign_up.html", {"invitation": invitation})
    try:
        projects.accept(invitation, request.user)
    except InputError:
        return _dead_link(request)
    return redirect(invitation.project)


class SignIn(views.LoginView):
    template_name = "accounts/sign_in.html"

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        return super().get_context_data(needs_setup=people.setup_secret() is not None, **kwargs)


class ChangePassword(views.PasswordChangeView):
    template_name = "accounts/password.html"
    success_url = reverse_lazy("account")

    def form_valid(self, form: Any) -> HttpResponse:
        messages.success(self.request, "Your password is changed.")
        return super().form_valid(form)


class ForgotPassword(views.PasswordResetView):
    template_name = "accounts/forgot.html"
    email_template_name = "accounts/reset_email.txt"
    subject_template_name = "accounts/reset_subject.txt"
    success_url = reverse_lazy("sign-in")

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        return super().get_context_data(can_send=settings.CAN_SEND_EMAIL, **kwargs)

    def form_valid(self, form: Any) -> HttpResponse:
        if not settings.CAN_SEND_EMAIL:
            return self.form_invalid(form)
        messages.success(self.request, "If an account has that address, a link is on its way.")
        return super().form_valid(form)


class ResetPassword(views.PasswordResetConfirmView):
    template_name = "accounts/reset.html"
    success_url = reverse_lazy("sign-in")

    def form_valid(self, form: Any) -> HttpResponse:
        reset_lockout(username=form.user.username)
        messages.success(self.request, "Your password is set. Sign in with it.")
        if form.user.identities.all().delete()[0]:  # whoever took the account may have added one
            messages.info(self.request, f"To sign in with {settings.OIDC_NAME}, connect it again.")
        return super().form_valid(form)


class EmailForm(ModelForm):  # type: ignore[type-arg]
    """Whoever sets the address can reset the password, so it asks for that."""

    current_password = CharField(label="Your password", strip=False, widget=PasswordInput)

    class Meta:
        model = User
        fields = ["email"]
        help_texts = {"email": "Used only to reset your password."}

    def clean_current_password(self) -> None:
        if not self.instance.check_password(self.cleaned_data["current_password"]):
            raise ValidationError("That is not this account’s password.")


@require_http_methods(["GET", "POST"])
@login_required
def account(request: HttpRequest) -> HttpResponse:
    form = EmailForm(request.POST if request.method == "POST" else None, instance=request.user)
    if form.is_valid():
        form.save()
        messages.success(request, "Saved.")
        return redirect("account")
    return render(request, "accounts/account.html", {"form": form})
