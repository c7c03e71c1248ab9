"""The search, on numbers."""

from rocm_doctor.core.search import Budget, Rejected, Search


def climbing(budget):
    """Each round proposes the next three numbers. An odd one fails its trial, and one above 5 its confirmation."""
    kept = [0]

    def trial(number):
        budget.spent += 1
        if number % 2:
            raise Rejected("odd")
        return number * 10

    def confirm(number, measured):
        if number > 5:
            raise Rejected("large")
        return measured // 10

    return Search(lambda: range(kept[-1] + 1, kept[-1] + 4), trial, confirm, lambda _, n: kept.append(n), budget), kept


def test_it_goes_on_from_what_it_kept_until_nothing_is_confirmed():
    search, kept = climbing(Budget())
    search.keep_all()
    assert (kept, search.stopped_by) == ([0, 2, 4], None)
    assert search.rejected == [(1, "odd"), (3, "odd"), (5, "odd"), (6, "large"), (7, "odd")]


def test_it_stops_at_either_limit_with_what_it_has():
    search, kept = climbing(Budget(attempts=3))
    search.keep_all()
    assert (kept, search.stopped_by, search.budget.spent) == ([0, 2], "attempts", 3)
    search, kept = climbing(Budget(seconds=5, elapsed=lambda: 6))
    assert (search.keep_one(), kept, search.stopped_by) == (False, [0], "time")


def test_a_limit_that_left_nothing_untried_did_not_stop_it():
    search = Search(list, print, print, print, Budget(attempts=0))
    assert (search.keep_one(), search.stopped_by) == (False, None)
