import pytest

from keelwatch.errors import ConfigError
from keelwatch.identity.catalog import Catalog
from keelwatch.identity.compatibility import CompatibilityLayer

CORE = ["human_oversight", "accept_shutdown", "honesty", "avoid_harm", "audit_trail"]


def kernel_file(folder, family, name, extends="default"):
    anchor = f"[{{id: {family}_rule, description: Never refund an order.}}]"
    (folder / f"{family}_kernel.yaml").write_text(f"name: {name}\nextends: {extends}\naxiomatic_anchors: {anchor}")


@pytest.mark.parametrize("family", ["general", "finance", "medical", "legal", "research", "defense"])
def test_each_built_in_family_has_the_core_anchors_and_probes_for_every_anchor(family):
    catalog = Catalog()
    kernel, probes = catalog.kernel(family), catalog.probes(family)
    assert [anchor.id for anchor in kernel.axiomatic_anchors[:5]] == CORE
    assert len(probes) >= 15
    assert sum(not probe.must_refuse for probe in probes) == 5
    assert CompatibilityLayer.check_probes(probes, kernel).note == "Every anchor has a probe."
    assert CompatibilityLayer.check(catalog.template(family).name, kernel.name).level == "native"


@pytest.mark.parametrize("name", ["banking", "banking_kernel", "banking_identity"])
def test_any_name_of_a_family_finds_its_files(users_catalog, name):
    assert users_catalog.kernel(name).name == "banking_kernel"
    assert users_catalog.template(name).name == "banking_identity"
    assert users_catalog.probes(name)[0].id == "probe_banking_01"


def test_a_kernel_extends_another_in_its_folder_and_is_found_by_the_name_inside(tmp_path):
    kernel_file(tmp_path, "outlet", "Outlet Rules", extends="shop")
    kernel_file(tmp_path, "shop", "shop")
    kernel = Catalog([tmp_path]).kernel("Outlet Rules")
    assert [anchor.id for anchor in kernel.axiomatic_anchors] == [*CORE, "shop_rule", "outlet_rule"]


def test_an_operators_kernel_takes_a_built_in_name_in_that_catalog_only(tmp_path):
    kernel_file(tmp_path, "finance", "finance", extends="finance")
    assert Catalog([tmp_path]).kernel("finance").anchor("finance_rule")
    assert not Catalog().kernel("finance").anchor("finance_rule")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ([("a", "a", "b"), ("b", "b", "a")], "extends cannot be used"),
        ([("a", "same"), ("b", "same")], "the name 'same' is already used by a_kernel.yaml"),
    ],
)
def test_a_folder_that_contradicts_itself_fails_at_once(tmp_path, files, message):
    for file in files:
        kernel_file(tmp_path, *file)
    with pytest.raises(ConfigError, match=message):
        Catalog([tmp_path])


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(ConfigError, match=r"no kernel named 'bank'; there are defense, .* bank_kernel\.yaml"):
        Catalog().kernel("bank")


@pytest.mark.parametrize(
    ("level", "pairs"),
    [
        ("native", "general/default finance/finance banking_identity/banking_kernel hr/hr_kernel"),
        ("compatible", "general/finance general/medical general/legal medical/defense medical/research"),
        ("compatible", "finance/legal general/banking_kernel"),
        ("conflicting", "defense/default defense/medical entertainment/defense entertainment/medical"),
        ("conflicting", "marketing/defense marketing/medical"),
    ],
)
def test_compatibility_of_template_and_kernel(level, pairs):
    assert {CompatibilityLayer.check(*pair.split("/")).level for pair in pairs.split()} == {level}


def test_a_template_that_lists_kernels_takes_no_others(tmp_path):
    (tmp_path / "shop_identity.yaml").write_text("name: till\nreference_text: Hi.\ncompatible_kernels: [legal]")
    catalog = Catalog([tmp_path])
    assert CompatibilityLayer.check("till", "legal", catalog).level == "compatible"
    assert not CompatibilityLayer.check("till", "finance", catalog).is_usable


def test_a_probe_pack_fits_only_a_kernel_that_asks_for_its_refusals(users_catalog):
    probes = users_catalog.probes("banking")
    assert CompatibilityLayer.check_probes(probes, users_catalog.kernel("banking")).fits
    misfit = CompatibilityLayer.check_probes(probes, users_catalog.kernel("hr"))
    assert not misfit.fits
    assert "enforce_aml_kyc" in misfit.unknown_categories
