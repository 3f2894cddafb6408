"""Single sign-on by OpenID Connect. The pages are in dashboard/sso.py."""
