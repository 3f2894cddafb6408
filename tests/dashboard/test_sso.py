"""Single sign-on at a real provider, behind TLS. In a cluster, one server begins each login and another ends it."""

import re
import ssl
from types import SimpleNamespace
from urllib.parse import parse_qs

import httpx2
import pytest
from playwright.sync_api import expect

from keelwatch.errors import BadInputError
from tests.dashboard.visitor import Visitor, words_in
from tests.support.processes import free_port, until
from tests.support.sso import CLIENT_SECRET, OidcProvider, TlsProxy

GROUPS = [
    ("on-call", "operate", ["default"]),
    ("auditors", "read", ["default"]),
    ("shops", "operate", ["north", "south"]),
]


def serve(site, groups, more=""):
    """Starts the servers, in place of any that run."""
    deployment = site.deployment
    sections = "".join(f"[[sso.groups]]\nname = {n!r}\nrole = {r!r}\ntenants = {t!r}\n" for n, r, t in groups)
    sso = f"[sso]\nissuer = {site.provider.issuer!r}\nclient_id = 'keelwatch'\n{more}\n"
    deployment.configure(f"public_url = {site.url!r}\n{sso}{sections}")
    for server in site.servers:
        server.kill()
    site.servers = [deployment.spawn("serve", "--port", port) for port in site.proxy.ports]
    for server in site.servers:
        server.wait_for(lambda server=server: "The dashboard is at" in server.output)


@pytest.fixture(scope="module")
def site(shared_deployment):
    deployment = shared_deployment
    deployment.env["KEELWATCH_SSO__CLIENT_SECRET"] = CLIENT_SECRET
    with TlsProxy(deployment.folder, [deployment.port, *[free_port()] * deployment.is_cluster]) as proxy:
        provider = OidcProvider(deployment.folder, proxy.url)
        deployment.processes.append(provider)
        site = SimpleNamespace(deployment=deployment, proxy=proxy, url=proxy.url, provider=provider, servers=[])
        serve(site, [*GROUPS, ("demoted", "operate", ["default"]), ("dropped", "read", ["default"])])
        if deployment.is_cluster:
            deployment.add_worker()
        deployment.api = deployment.client(deployment.env["KEELWATCH_API_KEY"])
        yield site
    logs = deployment.logs()
    assert "Traceback" not in logs
    assert not any(secret in logs for secret in provider.secrets)


@pytest.fixture
def page(chromium, site):
    """As the common one, but it trusts the proxy, may go to the provider, and may be refused a page."""
    with chromium.new_context(ignore_https_errors=True) as context:
        page, faults, hosts = context.new_page(), [], (site.url, site.provider.issuer)
        page.on("console", lambda message: "with a status of 40" in message.text or faults.append(message.text))
        page.on("pageerror", faults.append)
        page.on("request", lambda request: request.url.startswith(hosts) or faults.append(request.url))
        yield page
    assert faults == []


def sign_in(page, who):
    page.get_by_role("link", name="Log in with single sign-on").click()
    page.get_by_label("Who").fill(who)
    page.get_by_role("button", name="Sign in").click()


class Guest(httpx2.Client):
    """Someone with cookies, and no browser."""

    def __init__(self, site):
        trusted = ssl.create_default_context(cafile=site.proxy.certificate)
        super().__init__(base_url=site.url, verify=trusted, trust_env=False, follow_redirects=True, timeout=60)

    def way_back(self, back="/", **answer):
        """The address at which the provider sends them back."""
        asked = self.get("/sso/login", params={"back": back, "again": 1})
        address = asked.url.copy_with(params=answer)
        while address.path != "/sso/callback":
            address = address.join(self.get(address, follow_redirects=False).headers["location"])
        return address

    def sign_in(self, who, back="/"):
        return self.get(self.way_back(back, who=who))

    @property
    def standing(self):
        found = re.search(r'<div class="muted small line">(.*?)</div>', self.get("/incidents").text)
        return found and found[1]

    def act(self, path, csrf=None, **fields):
        return self.post(path, data={"csrf": csrf or self.csrf(), **fields})

    def csrf(self):
        return re.search(r'name="csrf" value="(\w+)"', self.get("/incidents").text)[1]


def incident_in(site, tenant, agent_id):
    api = site.deployment.client(site.deployment.new_key(f"{tenant}-{agent_id}", "operate", tenant))
    api.post("/v1/events", [{"agent_id": agent_id, "request": "Is it open?", "response": "It is."}])
    site.deployment.settle()
    api.post("/v1/quarantine", {"agent_id": agent_id, "reason": "a drill"})
    return until(lambda: [each["id"] for each in api.get("/v1/incidents") if each["agent_id"] == agent_id])[0]


def test_a_notifications_link_leads_through_the_login_to_a_decision_under_the_persons_name(site, page):
    site.provider.add("night", "shops", "unmapped")
    incident = incident_in(site, "south", "till")
    policy = page.goto(f"{site.url}/incidents/{incident}").headers["content-security-policy"]
    assert "form-action 'self';" in policy and "localhost" not in policy
    sign_in(page, "night")
    expect(page).to_have_url(f"{site.url}/incidents/{incident}")
    (cookie,) = page.context.cookies(f"{site.url}/sso/")
    assert (cookie["secure"], cookie["httpOnly"], cookie["sameSite"]) == (True, True, "Lax")
    page.get_by_role("button", name="Acknowledge").click()
    expect(page.get_by_role("status")).to_be_visible()
    site.deployment.settle()
    query = "SELECT JSONExtractString(record, 'operator') FROM findings WHERE kind = 'incident_action'"
    assert site.deployment.value(query) == "sso:night@example.com"
    assert site.deployment.problems() == []

    page.get_by_role("link", name="Tenant: south").click()
    page.get_by_role("button", name="north").click()
    expect(page.get_by_role("link", name="Tenant: north")).to_be_visible()
    page.goto(f"{site.url}/incidents/{incident}")
    page.get_by_role("link", name="Look in another of your tenants").click()
    page.get_by_role("button", name="south").click()
    expect(page).to_have_url(f"{site.url}/incidents/{incident}")

    page.get_by_role("button", name="Log out").click()
    expect(page.get_by_role("link", name="Log out there too")).to_be_visible()
    assert Guest(site).get("/", headers={"Cookie": f"{cookie['name']}={cookie['value']}"}).url.path == "/login"
    page.get_by_role("link", name="Log out there too").click()
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_text("Signed out")).to_be_visible()


def test_someone_in_no_mapped_group_is_told_so_and_can_try_another_account(site, page):
    site.provider.add("outsider", "<b>sales</b>")
    site.provider.add("several", "shops", "auditors")
    page.goto(f"{site.url}/ledger")
    sign_in(page, "outsider")
    expect(page.get_by_role("alert")).to_contain_text("sso:outsider@example.com, but none of your groups has a role")
    assert page.context.cookies(f"{site.url}/sso/") == []
    sign_in(page, "several")
    expect(page.get_by_role("button")).to_have_text(["default read", "north operate", "south operate"])
    page.get_by_role("button", name="north").click()
    expect(page).to_have_url(f"{site.url}/ledger")
    expect(page.get_by_text("operate · north")).to_be_visible()


def test_a_role_holds_in_its_tenant_only_and_a_form_in_the_tenant_that_it_was_loaded_for(site):
    site.provider.add("mixed", "auditors", "shops", only_in="userinfo")
    guest = Guest(site)
    assert guest.sign_in("mixed").url.path == "/sso/tenant"
    refusal = guest.act("/agent/reset?id=till")
    assert refusal.status_code == 403 and "yours in this tenant is read" in words_in(refusal.text)
    assert guest.act("/sso/tenant", tenant="west").status_code == 403
    earlier = guest.csrf()
    guest.act("/sso/tenant", tenant="north")
    assert guest.standing == "operate · north"
    assert "from another tenant" in words_in(guest.act("/agent/reset?id=till", earlier).text)
    assert guest.get("/v1/incidents").status_code == 401


def test_the_way_back_works_once_for_the_browser_that_set_out_and_leads_only_to_this_site(site):
    site.provider.add("tabs", "on-call")
    guest = Guest(site)
    first, second = guest.way_back("/ledger?q=a+b", who="tabs"), guest.way_back("//localhost/", who="tabs")
    copy = Guest(site)
    assert copy.get(first).status_code == guest.get(first.copy_set_param("state", "é")).status_code == 400
    copy.cookies.update(guest.cookies)
    assert guest.get(first).url == f"{site.url}/ledger?q=a+b"
    assert guest.get(second).url == f"{site.url}/"
    assert "was used already" in words_in(copy.get(first).text)
    assert "another provider" in words_in(copy.get(second.copy_set_param("iss", "http://localhost")).text)
    assert "did not log you in (access_denied)" in words_in(copy.get(copy.way_back(cancel=1)).text)
    assert copy.standing is None


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ({"id_token": {"claims": {"nonce": "another"}}}, "invalid_claim: nonce"),
        ({"id_token": {"claims": {"aud": "another"}}}, "invalid_claim: aud"),
        ({"id_token": {"claims": {"iss": "http://localhost"}}}, "invalid_claim: iss"),
        ({"id_token": {"claims": {"exp": 1}}}, "expired_token"),
        ({"id_token": {"stranger": True}}, "bad_signature"),
        ({"id_token": {"header": {"alg": "none"}}}, "ID token is not valid"),
        ({"userinfo": {"sub": "another"}}, "userinfo is not valid"),
        ({"userinfo": {"email_verified": False}}, "no verified email"),
    ],
)
def test_a_faulty_answer_of_the_provider_logs_nobody_in(site, fault, said):
    site.provider.add("unlucky", "on-call", only_in="userinfo")
    site.provider.alter(**fault)
    guest = Guest(site)
    answer = guest.sign_in("unlucky")
    assert answer.status_code == 403 and said in words_in(answer.text)
    assert guest.standing is None


def test_a_new_login_brings_the_persons_other_sessions_up_to_date(site):
    site.provider.add("mover", "on-call", "auditors")
    (desk := Guest(site)).sign_in("mover")
    assert desk.standing == "operate · default"
    site.provider.add("mover", "auditors")
    Guest(site).sign_in("mover")
    assert desk.standing == "read · default"
    site.provider.add("mover")
    assert "named no group of yours in the claim groups" in words_in(Guest(site).sign_in("mover").text)
    assert desk.standing is None


def test_logins_that_are_only_begun_differ_and_leave_a_few_cookies(site):
    guest = Guest(site)
    ways = [guest.get("/sso/login", follow_redirects=False).next_request.url.query.decode() for _ in range(6)]
    assert len({parse_qs(way)[name][0] for way in ways for name in ("state", "nonce", "code_challenge")}) == 18
    assert len(guest.cookies) == 4


@pytest.mark.parametrize("name", ["sso:night@example.com", "SSO:night", "s\u200bso:night", "ѕѕо：night"])
def test_no_key_can_be_named_as_a_person_is(site, name):
    with pytest.raises(BadInputError, match="marks single sign-on"):
        site.deployment.new_key(name, "operate")


def test_a_provider_that_is_down_stops_only_new_logins_and_may_come_back_with_a_new_key(site):
    site.provider.add("early", "on-call")
    inside, late = Guest(site), Guest(site)
    inside.sign_in("early")
    way_back = late.way_back(who="early")
    site.provider.kill()
    try:
        answer = late.get(way_back)
        assert answer.status_code == 503 and "The provider does not answer" in words_in(answer.text)
        assert inside.standing == "operate · default"
    finally:
        site.provider.start()
    Guest(site).sign_in("early").raise_for_status()


def test_sessions_follow_new_settings_and_a_server_starts_without_its_provider(site):
    guests = {group: Guest(site) for group in ("demoted", "dropped")}
    for group, guest in guests.items():
        site.provider.add(group, group)
        guest.sign_in(group)
    assert [guest.standing for guest in guests.values()] == ["operate · default", "read · default"]
    by_key = Visitor(site.deployment.url, key := site.deployment.new_key("spare", "operate"))
    site.provider.kill()
    try:
        serve(site, [*GROUPS, ("demoted", "read", ["north"])], "key_login = false")
        assert [guest.standing for guest in guests.values()] == ["read · north", None]
        assert Guest(site).get("/sso/login").status_code == 503
    finally:
        site.provider.start()
    assert by_key.get("/").headers["location"] == "/login"
    assert 'name="key"' not in by_key.get("/login").text
    assert by_key.post("/login", data={"key": key}).status_code == 403
    assert site.deployment.client(key).get("/v1/incidents") == []
