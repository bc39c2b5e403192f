from tests import public_names


def test_every_name_that_users_rely_on_is_still_there():
    current = public_names.current()
    lost = {
        place: [name for name in names if name not in current.get(place, [])]
        for place, names in public_names.kept().items()
    }
    assert {place: names for place, names in lost.items() if names} == {}
