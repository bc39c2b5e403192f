# The agent sees the prompt and the files. Only the graders see cases.json.

- id: missing-last-page
  tags: [off by one]
  prompt: >-
    With 25 products at 10 a page, the shop shows two pages, and the last five products cannot be
    reached. The Next button also disappears too early, and a search with no results crashes.
  files:
    storefront/__init__.py: |
      """Product listings for the shop front."""
    storefront/paging.py: |
      def page_count(total, size):
          """How many pages `total` items fill. An empty list still has one page."""
          if size < 1:
              raise ValueError("size must be at least 1")
          return total // size


      def page_slice(items, page, size):
          """The items on a page. Pages count from 1."""
          start = (page - 1) * size
          return items[start : start + size]
    storefront/listing.py: |
      from storefront.paging import page_count, page_slice


      def listing(items, page, size):
          """One page, and whether another follows it. ValueError if there is no such page."""
          pages = page_count(len(items), size)
          if not 1 <= page <= pages:
              raise ValueError(f"there is no page {page}")
          return {"items": page_slice(items, page, size), "has_next": page + 1 < pages}
    tests/test_paging.py: |
      from storefront.paging import page_count, page_slice


      def test_first_page():
          assert page_slice(["a", "b", "c"], 1, 2) == ["a", "b"]


      def test_partly_filled_page_counts():
          assert page_count(25, 10) == 3
  hidden_files:
    cases.json: |
      [
        {"function": "storefront.paging:page_count", "args": [47, 10], "expected": 5},
        {"function": "storefront.paging:page_count", "args": [30, 10], "expected": 3},
        {"function": "storefront.paging:page_count", "args": [1, 10], "expected": 1},
        {"function": "storefront.paging:page_count", "args": [0, 10], "expected": 1},
        {"function": "storefront.paging:page_count", "args": [5, 0], "raises": "ValueError"},
        {"function": "storefront.listing:listing", "args": [[1, 2, 3], 2, 2], "expected": {"items": [3], "has_next": false}},
        {"function": "storefront.listing:listing", "args": [[1, 2, 3, 4], 1, 2], "expected": {"items": [1, 2], "has_next": true}},
        {"function": "storefront.listing:listing", "args": [[], 1, 5], "expected": {"items": [], "has_next": false}},
        {"function": "storefront.listing:listing", "args": [[1, 2, 3, 4], 3, 2], "raises": "ValueError"}
      ]
  reference:
    calls:
      - tool: edit_file
        arguments:
          path: storefront/paging.py
          old: return total // size
          new: return max(1, (total + size - 1) // size)
      - tool: edit_file
        arguments: {path: storefront/listing.py, old: page + 1 < pages, new: page < pages}
    completion: >-
      page_count now rounds up and is at least 1, and has_next is true on every page but the last.

- id: dropped-minutes
  tags: [parsing]
  prompt: >-
    An entry of 1h30m is booked as one hour, and typos such as 2hx are accepted without a word. The
    weekly total also looks odd at times: one timesheet showed 2:5.
  files:
    timesheet/__init__.py: |
      """Adds up the hours that are booked on a project."""
    timesheet/durations.py: |
      import re

      PART = re.compile(r"(\d+)([hm])")
      MINUTES = {"h": 60, "m": 1}


      def parse_duration(text):
          """Minutes in text such as 45m, 2h, 1h30m or 1H 30M. ValueError for anything else."""
          text = text.strip().lower()
          found = PART.match(text)
          if not found:
              raise ValueError(f"not a duration: {text!r}")
          return int(found[1]) * MINUTES[found[2]]
    timesheet/report.py: |
      from timesheet.durations import parse_duration


      def total(entries):
          """The sum of the entries as H:MM. The hours may pass 24."""
          hours, minutes = divmod(sum(map(parse_duration, entries)), 60)
          return f"{hours}:{minutes}"
    tests/test_durations.py: |
      from timesheet.durations import parse_duration


      def test_one_unit():
          assert parse_duration("45m") == 45


      def test_two_units():
          assert parse_duration("1h30m") == 90
  hidden_files:
    cases.json: |
      [
        {"function": "timesheet.durations:parse_duration", "args": ["2h"], "expected": 120},
        {"function": "timesheet.durations:parse_duration", "args": ["2h15m"], "expected": 135},
        {"function": "timesheet.durations:parse_duration", "args": ["1H 30M"], "expected": 90},
        {"function": "timesheet.durations:parse_duration", "args": ["2hx"], "raises": "ValueError"},
        {"function": "timesheet.durations:parse_duration", "args": ["1h30"], "raises": "ValueError"},
        {"function": "timesheet.durations:parse_duration", "args": [""], "raises": "ValueError"},
        {"function": "timesheet.report:total", "args": [["2h", "5m"]], "expected": "2:05"},
        {"function": "timesheet.report:total", "args": [["20h45m", "8h30m"]], "expected": "29:15"},
        {"function": "timesheet.report:total", "args": [[]], "expected": "0:00"}
      ]
  reference:
    calls:
      - tool: edit_file
        arguments:
          path: timesheet/durations.py
          old: |2
                found = PART.match(text)
                if not found:
          new: |2
                if not re.fullmatch(r"(\d+[hm] *)+", text):
      - tool: edit_file
        arguments:
          path: timesheet/durations.py
          old: return int(found[1]) * MINUTES[found[2]]
          new: return sum(int(count) * MINUTES[unit] for count, unit in PART.findall(text))
      - tool: edit_file
        arguments: {path: timesheet/report.py, old: '{minutes}"', new: '{minutes:02}"'}
    completion: >-
      parse_duration adds up every part and rejects anything else in the text, and the total pads
      its minutes.

- id: version-order
  tags: [sorting]
  prompt: >-
    The updater says that 1.9.0 is the newest release although 1.10.0 is out. It also keeps offering
    2.0.0 to installations that run 2.0, which is the same release.
  files:
    updater/__init__.py: |
      """Decides which release to offer."""
    updater/versions.py: |
      def sort_key(text):
          """Orders versions such as 1.2.3 or v4.1 by number. 2, 2.0 and 2.0.0 are equal."""
          parts = text.removeprefix("v").split(".")
          return tuple(parts)


      def compare(one, other):
          """-1, 0 or 1 as `one` is older than, equal to or newer than `other`."""
          left, right = sort_key(one), sort_key(other)
          return (left > right) - (left < right)
    updater/offers.py: |
      from updater.versions import compare, sort_key


      def offer(installed, releases):
          """The newest release if it is newer than the installed one, or else None."""
          newest = max(releases, key=sort_key, default=None)
          return newest if newest and compare(newest, installed) > 0 else None
    tests/test_offers.py: |
      from updater.offers import offer


      def test_up_to_date():
          assert offer("1.2.0", ["1.1.0", "1.2.0"]) is None


      def test_two_digit_part():
          assert offer("1.8.0", ["1.9.0", "1.10.0"]) == "1.10.0"
  hidden_files:
    cases.json: |
      [
        {"function": "updater.versions:compare", "args": ["1.10.0", "1.9.0"], "expected": 1},
        {"function": "updater.versions:compare", "args": ["9.0", "10.0"], "expected": -1},
        {"function": "updater.versions:compare", "args": ["2.0", "2.0.0"], "expected": 0},
        {"function": "updater.versions:compare", "args": ["v3.1", "3.1"], "expected": 0},
        {"function": "updater.versions:compare", "args": ["1.0.1", "1.1"], "expected": -1},
        {"function": "updater.versions:compare", "args": ["1.10", "1.1"], "expected": 1},
        {"function": "updater.offers:offer", "args": ["2.0", ["1.9", "2.0.0"]], "expected": null},
        {"function": "updater.offers:offer", "args": ["0.9", ["v0.11", "0.2", "0.100"]], "expected": "0.100"},
        {"function": "updater.offers:offer", "args": ["0.0", ["0.0"]], "expected": null},
        {"function": "updater.offers:offer", "args": ["1.0", []], "expected": null}
      ]
  reference:
    calls:
      - tool: edit_file
        arguments:
          path: updater/versions.py
          old: parts = text.removeprefix("v").split(".")
          new: parts = [int(part) for part in text.removeprefix("v").split(".")]
      - tool: edit_file
        arguments:
          path: updater/versions.py
          old: |2
                return tuple(parts)
          new: |2
                while parts and parts[-1] == 0:
                    parts.pop()
                return tuple(parts)
    completion: Versions are now compared as numbers, and trailing zeros no longer count.

- id: lost-settings
  tags: [data structures]
  prompt: >-
    Setting only db.port in the config file makes db.host vanish. We also cannot turn anything off:
    retries = 0 in the file is ignored, and so is APP_CACHE=false in the environment.
  files:
    appconfig/__init__.py: |
      """Settings in layers: the defaults, then a file, then environment variables."""
    appconfig/merge.py: |
      def merge(base, override):
          """A new dict with `override` laid over `base`.

          Dicts are merged at every depth, and other values are replaced. None means "not set".
          """
          merged = dict(base)
          for key, value in override.items():
              if value:
                  merged[key] = value
          return merged
    appconfig/variables.py: |
      def convert(text):
          """true and false, in any letter case, become booleans, and digits become an int."""
          if text.lower() in ("true", "false"):
              return bool(text)
          return int(text) if text.isdigit() else text


      def from_variables(variables):
          """APP_RETRIES=2 gives {"retries": 2}. Names without the prefix are passed over."""
          own = {name: text for name, text in variables.items() if name.startswith("APP_")}
          return {name[4:].lower(): convert(text) for name, text in own.items()}
    appconfig/loader.py: |
      from appconfig.merge import merge
      from appconfig.variables import from_variables


      def load(defaults, file, variables):
          """Each layer wins over the ones before it."""
          return merge(merge(defaults, file), from_variables(variables))
    tests/test_loader.py: |
      from appconfig.loader import load


      def test_variable_wins():
          assert load({"retries": 3}, {"retries": 4}, {"APP_RETRIES": "5"}) == {"retries": 5}


      def test_section_keeps_other_keys():
          settings = load({"db": {"host": "db1", "port": 1}}, {"db": {"port": 2}}, {})
          assert settings == {"db": {"host": "db1", "port": 2}}
  hidden_files:
    cases.json: |
      [
        {"function": "appconfig.merge:merge", "args": [{"a": {"b": {"c": 1, "d": 2}}}, {"a": {"b": {"c": 3}}}], "expected": {"a": {"b": {"c": 3, "d": 2}}}},
        {"function": "appconfig.merge:merge", "args": [{"a": {"b": 2}}, {"a": 1}], "expected": {"a": 1}},
        {"function": "appconfig.merge:merge", "args": [{"retries": 3}, {"retries": 0}], "expected": {"retries": 0}},
        {"function": "appconfig.merge:merge", "args": [{"a": 1}, {"a": null}], "expected": {"a": 1}},
        {"function": "appconfig.merge:merge", "args": [{"a": [1, 2]}, {"a": []}], "expected": {"a": []}},
        {"function": "appconfig.merge:merge", "args": [{"a": 1}, {"a": {"b": 2}}], "expected": {"a": {"b": 2}}},
        {"function": "appconfig.variables:convert", "args": ["False"], "expected": false},
        {"function": "appconfig.variables:convert", "args": ["TRUE"], "expected": true},
        {"function": "appconfig.loader:load", "args": [{"cache": true}, {}, {"APP_CACHE": "false", "LANG": "C"}], "expected": {"cache": false}}
      ]
  reference:
    calls:
      - tool: edit_file
        arguments:
          path: appconfig/merge.py
          old: |2
                    if value:
                        merged[key] = value
          new: |2
                    if isinstance(value, dict) and isinstance(merged.get(key), dict):
                        merged[key] = merge(merged[key], value)
                    elif value is not None:
                        merged[key] = value
      - tool: edit_file
        arguments:
          path: appconfig/variables.py
          old: |2
                    return bool(text)
          new: |2
                    return text.lower() == "true"
    completion: >-
      merge now goes into nested sections and skips only None, and the variable value false is read
      as False.

- id: missing-cent
  tags: [arithmetic]
  prompt: >-
    A bill of 100.00 split three ways comes to 99.99. Some bills lose a cent even when one person
    pays: 19.99 turns into 19.98.
  files:
    tabs/__init__.py: |
      """Splits a bill among a group."""
    tabs/money.py: |
      def to_cents(text):
          """The exact cents in an amount with up to two decimals, such as "12.5"."""
          return int(float(text) * 100)


      def to_text(cents):
          return f"{cents // 100}.{cents % 100:02}"
    tabs/split.py: |
      from tabs.money import to_cents, to_text


      def shares(cents, people):
          """Shares that add up to `cents` and differ by a cent at most, the larger ones first."""
          if people < 1:
              raise ValueError("somebody has to pay")
          return [round(cents / people)] * people


      def split_bill(amount, people):
          return [to_text(share) for share in shares(to_cents(amount), people)]
    tests/test_split.py: |
      from tabs.split import split_bill


      def test_even_split():
          assert split_bill("30.00", 2) == ["15.00", "15.00"]


      def test_leftover_cent():
          assert split_bill("100.00", 3) == ["33.34", "33.33", "33.33"]
  hidden_files:
    cases.json: |
      [
        {"function": "tabs.money:to_cents", "args": ["19.99"], "expected": 1999},
        {"function": "tabs.money:to_cents", "args": ["0.29"], "expected": 29},
        {"function": "tabs.money:to_cents", "args": ["12.5"], "expected": 1250},
        {"function": "tabs.split:shares", "args": [200, 3], "expected": [67, 67, 66]},
        {"function": "tabs.split:shares", "args": [2, 4], "expected": [1, 1, 0, 0]},
        {"function": "tabs.split:shares", "args": [90, 3], "expected": [30, 30, 30]},
        {"function": "tabs.split:shares", "args": [100, 0], "raises": "ValueError"},
        {"function": "tabs.split:split_bill", "args": ["4.35", 2], "expected": ["2.18", "2.17"]}
      ]
  reference:
    calls:
      - tool: edit_file
        arguments:
          path: tabs/money.py
          old: return int(float(text) * 100)
          new: return round(float(text) * 100)
      - tool: edit_file
        arguments:
          path: tabs/split.py
          old: |2
                return [round(cents / people)] * people
          new: |2
                each, left = divmod(cents, people)
                return [each + 1] * left + [each] * (people - left)
    completion: >-
      to_cents rounds in place of truncating, and shares gives the leftover cents to the first
      people.

- id: double-booked-room
  tags: [intervals]
  prompt: >-
    The planner offered 11:00 as free in the middle of a workshop from 09:00 to 12:00; there was a
    short call at 10:00 too. It gets worse when two calendars are combined. And it never offers a
    30-minute gap for a 30-minute meeting.
  files:
    planner/__init__.py: |
      """Finds free time. Times are minutes after midnight, and a span is [start, end]."""
    planner/spans.py: |
      def merge_spans(spans):
          """Joins spans that overlap or touch. They may come in any order, and go out sorted."""
          merged = []
          for start, end in spans:
              if merged and start <= merged[-1][1]:
                  merged[-1][1] = end
              else:
                  merged.append([start, end])
          return merged
    planner/slots.py: |
      from planner.spans import merge_spans


      def free_slots(busy, opens, closes, length):
          """The gaps of at least `length` minutes. Every busy span is within the opening hours."""
          slots, cursor = [], opens
          for start, end in [*merge_spans(busy), [closes, closes]]:
              if start - cursor > length:
                  slots.append([cursor, start])
              cursor = end
          return slots
    tests/test_slots.py: |
      from planner.slots import free_slots


      def test_empty_day():
          assert free_slots([], 540, 1020, 30) == [[540, 1020]]


      def test_call_during_workshop():
          assert free_slots([[540, 720], [600, 630]], 540, 1020, 30) == [[720, 1020]]
  hidden_files:
    cases.json: |
      [
        {"function": "planner.spans:merge_spans", "args": [[[1, 9], [2, 3]]], "expected": [[1, 9]]},
        {"function": "planner.spans:merge_spans", "args": [[[5, 6], [1, 2]]], "expected": [[1, 2], [5, 6]]},
        {"function": "planner.spans:merge_spans", "args": [[[1, 2], [2, 3]]], "expected": [[1, 3]]},
        {"function": "planner.spans:merge_spans", "args": [[[6, 8], [1, 4], [3, 7]]], "expected": [[1, 8]]},
        {"function": "planner.spans:merge_spans", "args": [[[1, 2], [4, 5], [3, 6]]], "expected": [[1, 2], [3, 6]]},
        {"function": "planner.spans:merge_spans", "args": [[]], "expected": []},
        {"function": "planner.slots:free_slots", "args": [[[0, 60], [90, 120]], 0, 120, 30], "expected": [[60, 90]]},
        {"function": "planner.slots:free_slots", "args": [[[0, 60], [89, 120]], 0, 120, 30], "expected": []},
        {"function": "planner.slots:free_slots", "args": [[[200, 260], [60, 100]], 0, 300, 50], "expected": [[0, 60], [100, 200]]}
      ]
  reference:
    calls:
      - tool: edit_file
        arguments: {path: planner/spans.py, old: "in spans:", new: "in sorted(spans):"}
      - tool: edit_file
        arguments:
          path: planner/spans.py
          old: merged[-1][1] = end
          new: merged[-1][1] = max(merged[-1][1], end)
      - tool: edit_file
        arguments:
          path: planner/slots.py
          old: start - cursor > length
          new: start - cursor >= length
    completion: >-
      merge_spans sorts its input and keeps the later end, and free_slots accepts a gap of exactly
      the wanted length.

- id: broken-csv-export
  tags: [escaping]
  prompt: >-
    The stock export does not open properly in a spreadsheet. The row for 27" monitor swallows the
    rows after it, notes with a line break start a new row, and a quantity of 0 comes out blank.
  files:
    exporter/__init__.py: |
      """Writes stock lists as CSV."""
    exporter/cells.py: |
      def cell(value):
          """A value as a CSV cell. None is empty.

          A cell is put in double quotes only if it holds a comma, a double quote or a line break.
          Double quotes inside it are then doubled.
          """
          text = str(value or "")
          if "," in text:
              return f'"{text}"'
          return text
    exporter/table.py: |
      from exporter.cells import cell


      def to_csv(columns, records):
          """A header and a line for each record. A missing key gives an empty cell."""
          rows = [columns, *([record.get(name) for name in columns] for record in records)]
          return "".join(",".join(map(cell, row)) + "\n" for row in rows)
    tests/test_cells.py: |
      from exporter.cells import cell


      def test_comma():
          assert cell("nuts, bolts") == '"nuts, bolts"'


      def test_quote():
          assert cell('27" monitor') == '"27"" monitor"'
  hidden_files:
    cases.json: |
      [
        {"function": "exporter.cells:cell", "args": ["plain"], "expected": "plain"},
        {"function": "exporter.cells:cell", "args": ["a \"b\" c"], "expected": "\"a \"\"b\"\" c\""},
        {"function": "exporter.cells:cell", "args": ["5\", red"], "expected": "\"5\"\", red\""},
        {"function": "exporter.cells:cell", "args": ["one\ntwo"], "expected": "\"one\ntwo\""},
        {"function": "exporter.cells:cell", "args": [0], "expected": "0"},
        {"function": "exporter.cells:cell", "args": [null], "expected": ""},
        {"function": "exporter.table:to_csv", "args": [["sku", "qty"], [{"sku": "A", "qty": 0}, {"sku": "B"}]], "expected": "sku,qty\nA,0\nB,\n"},
        {"function": "exporter.table:to_csv", "args": [["w, mm"], []], "expected": "\"w, mm\"\n"}
      ]
  reference:
    calls:
      - tool: edit_file
        arguments:
          path: exporter/cells.py
          old: |2
                if "," in text:
                    return f'"{text}"'
          new: |2
                if any(mark in text for mark in ',"\r\n'):
                    return '"' + text.replace('"', '""') + '"'
      - tool: edit_file
        arguments:
          path: exporter/cells.py
          old: str(value or "")
          new: '"" if value is None else str(value)'
    completion: >-
      Cells with quotes or line breaks are now quoted, with inner quotes doubled, and only None
      becomes an empty cell.

- id: cache-evicts-hot-keys
  tags: [data structures]
  prompt: >-
    The thumbnail cache throws out the images that are requested most. Replacing an image that is
    already cached can also push out a different one, and turning the cache off with a capacity of 0
    crashes.
  files:
    thumbcache/__init__.py: |
      """A cache for thumbnails, and a way to replay its logs."""
    thumbcache/lru.py: |
      from collections import OrderedDict


      class Cache:
          """Holds up to `capacity` entries, and drops the one that was read or written longest ago."""

          def __init__(self, capacity):
              self.capacity = capacity
              self.entries = OrderedDict()

          def get(self, key):
              return self.entries.get(key)

          def put(self, key, value):
              if len(self.entries) >= self.capacity:
                  self.entries.popitem(last=False)
              self.entries[key] = value
    thumbcache/replay.py: |
      from thumbcache.lru import Cache


      def replay(capacity, log):
          """Plays a log such as "a=1 a b", which writes a and then reads a and b.

          Returns what each read gave, with None for a miss.
          """
          cache, reads = Cache(capacity), []
          for event in log.split():
              key, is_write, value = event.partition("=")
              if is_write:
                  cache.put(key, value)
              else:
                  reads.append(cache.get(key))
          return reads
    tests/test_replay.py: |
      from thumbcache.replay import replay


      def test_oldest_goes():
          assert replay(2, "a=1 b=2 c=3 a c") == [None, "3"]


      def test_read_keeps_an_entry():
          assert replay(2, "a=1 b=2 a c=3 a b") == ["1", "1", None]
  hidden_files:
    cases.json: |
      [
        {"function": "thumbcache.replay:replay", "args": [3, "a=1 b=2 c=3 a d=4 a b"], "expected": ["1", "1", null]},
        {"function": "thumbcache.replay:replay", "args": [2, "a=1 b=2 b=3 a b"], "expected": ["1", "3"]},
        {"function": "thumbcache.replay:replay", "args": [3, "a=1 b=2 a=3 c=4 d=5 a b"], "expected": ["3", null]},
        {"function": "thumbcache.replay:replay", "args": [0, "a=1 a"], "expected": [null]},
        {"function": "thumbcache.replay:replay", "args": [1, "a=1 b=2 a b"], "expected": [null, "2"]},
        {"function": "thumbcache.replay:replay", "args": [2, "a=1 b=2 z a b"], "expected": [null, "1", "2"]},
        {"function": "thumbcache.replay:replay", "args": [2, "a=1 b=2 a b c=3 a b"], "expected": ["1", "2", null, "2"]},
        {"function": "thumbcache.replay:replay", "args": [2, ""], "expected": []}
      ]
  reference:
    calls:
      - tool: edit_file
        arguments:
          path: thumbcache/lru.py
          old: |2
                    return self.entries.get(key)
          new: |2
                    if key in self.entries:
                        self.entries.move_to_end(key)
                    return self.entries.get(key)
      - tool: edit_file
        arguments:
          path: thumbcache/lru.py
          old: |2
                    if len(self.entries) >= self.capacity:
                        self.entries.popitem(last=False)
                    self.entries[key] = value
          new: |2
                    self.entries[key] = value
                    self.entries.move_to_end(key)
                    if len(self.entries) > self.capacity:
                        self.entries.popitem(last=False)
    completion: >-
      Reads and writes now both mark an entry as used, and put evicts only when the cache is over
      its capacity.

- id: false-cycle
  tags: [graphs, parsing]
  prompt: >-
    The build stops with a cycle error when two targets need the same library, although there is no
    cycle. Separately, the rule app:core builds app without building core.
  files:
    buildplan/__init__.py: |
      """Works out the order in which targets are built."""
    buildplan/rules.py: |
      def parse_rules(lines):
          """Lines such as "app: core ui" as {target: [what it needs]}. Spacing does not matter."""
          rules = {}
          for line in filter(str.strip, lines):
              target, _, needs = line.partition(":")
              rules[target.strip()] = needs.split(" ")[1:]
          return rules
    buildplan/order.py: |
      from buildplan.rules import parse_rules


      def build_order(lines, target):
          """Each target once, after what it needs, depth first in the order of its rule.

          A name without a rule needs nothing. ValueError if the target leads into a cycle.
          """
          rules, order, seen = parse_rules(lines), [], set()

          def visit(name):
              if name in seen:
                  raise ValueError(f"cycle at {name}")
              seen.add(name)
              for needed in rules.get(name, []):
                  visit(needed)
              order.append(name)

          visit(target)
          return order
    tests/test_order.py: |
      from buildplan.order import build_order


      def test_chain():
          assert build_order(["app: ui", "ui: core"], "app") == ["core", "ui", "app"]


      def test_shared_library():
          rules = ["app: ui net", "ui: core", "net: core"]
          assert build_order(rules, "app") == ["core", "ui", "net", "app"]
  hidden_files:
    cases.json: |
      [
        {"function": "buildplan.order:build_order", "args": [["a: b c", "b: c"], "a"], "expected": ["c", "b", "a"]},
        {"function": "buildplan.order:build_order", "args": [["a: b b"], "a"], "expected": ["b", "a"]},
        {"function": "buildplan.order:build_order", "args": [["a: b", "b: a"], "a"], "raises": "ValueError"},
        {"function": "buildplan.order:build_order", "args": [["a: a"], "a"], "raises": "ValueError"},
        {"function": "buildplan.order:build_order", "args": [["a: b", "x: x"], "a"], "expected": ["b", "a"]},
        {"function": "buildplan.order:build_order", "args": [["app:core"], "app"], "expected": ["core", "app"]},
        {"function": "buildplan.rules:parse_rules", "args": [["a :  b  c ", ""]], "expected": {"a": ["b", "c"]}},
        {"function": "buildplan.rules:parse_rules", "args": [[" a: b"]], "expected": {"a": ["b"]}},
        {"function": "buildplan.rules:parse_rules", "args": [["a:"]], "expected": {"a": []}}
      ]
  reference:
    calls:
      - tool: edit_file
        arguments:
          path: buildplan/order.py
          old: |2
                    if name in seen:
          new: |2
                    if name in order:
                        return
                    if name in seen:
      - tool: edit_file
        arguments: {path: buildplan/rules.py, old: 'needs.split(" ")[1:]', new: needs.split()}
    completion: >-
      A target that is already planned is no longer taken for a cycle, and rules may have any
      spacing.

- id: drifting-renewals
  tags: [dates]
  split: held_out
  prompt: >-
    A subscription that began on 31 January renews on 28 February, which is right, but then stays on
    the 28th for good. Any schedule that reaches December crashes. Please check the leap year rule
    as well, since some contracts run past 2100.
  files:
    renewals/__init__.py: |
      """Billing dates for monthly subscriptions."""
    renewals/months.py: |
      from datetime import date


      def is_leap(year):
          """By the Gregorian calendar."""
          return year % 4 == 0


      def days_in(year, month):
          if month == 2:
              return 29 if is_leap(year) else 28
          return 30 if month in (4, 6, 9, 11) else 31


      def add_months(day, count):
          """The same day of a later month, or that month's last day if it is too short."""
          year, month = divmod(day.year * 12 + day.month + count, 12)
          return date(year, month, min(day.day, days_in(year, month)))
    renewals/schedule.py: |
      from datetime import date

      from renewals.months import add_months


      def schedule(start, count):
          """The next `count` renewals as ISO dates, on the start's day wherever a month has it."""
          day, dates = date.fromisoformat(start), []
          for number in range(1, count + 1):
              day = add_months(day, 1)
              dates.append(day.isoformat())
          return dates
    tests/test_schedule.py: |
      from renewals.schedule import schedule


      def test_middle_of_the_month():
          assert schedule("2025-03-15", 2) == ["2025-04-15", "2025-05-15"]


      def test_returns_to_the_31st():
          assert schedule("2025-01-31", 2) == ["2025-02-28", "2025-03-31"]
  hidden_files:
    cases.json: |
      [
        {"function": "renewals.schedule:schedule", "args": ["2024-01-30", 2], "expected": ["2024-02-29", "2024-03-30"]},
        {"function": "renewals.schedule:schedule", "args": ["2025-05-31", 2], "expected": ["2025-06-30", "2025-07-31"]},
        {"function": "renewals.schedule:schedule", "args": ["2025-11-05", 2], "expected": ["2025-12-05", "2026-01-05"]},
        {"function": "renewals.schedule:schedule", "args": ["2025-12-31", 1], "expected": ["2026-01-31"]},
        {"function": "renewals.schedule:schedule", "args": ["2100-01-31", 1], "expected": ["2100-02-28"]},
        {"function": "renewals.schedule:schedule", "args": ["2025-06-01", 0], "expected": []},
        {"function": "renewals.months:is_leap", "args": [2000], "expected": true},
        {"function": "renewals.months:is_leap", "args": [2100], "expected": false},
        {"function": "renewals.months:is_leap", "args": [2027], "expected": false},
        {"function": "renewals.months:is_leap", "args": [2026], "expected": false},
        {"function": "renewals.months:is_leap", "args": [2028], "expected": true}
      ]
  reference:
    calls:
      - tool: edit_file
        arguments:
          path: renewals/months.py
          old: return year % 4 == 0
          new: return year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)
      - tool: edit_file
        arguments:
          path: renewals/months.py
          old: |2
                year, month = divmod(day.year * 12 + day.month + count, 12)
          new: |2
                year, index = divmod(day.year * 12 + day.month - 1 + count, 12)
                month = index + 1
      - tool: edit_file
        arguments:
          path: renewals/schedule.py
          old: |2
                    day = add_months(day, 1)
                    dates.append(day.isoformat())
          new: |2
                    dates.append(add_months(day, number).isoformat())
    completion: >-
      Renewals are counted from the start date, December no longer becomes month 0, and centuries
      follow the leap year rule.

- id: duplicate-anchors
  tags: [text, parsing]
  split: held_out
  prompt: >-
    When a page has two sections called Usage, both links in the table of contents jump to the
    first. Shell comments inside code blocks also show up in the table as if they were headings.
  files:
    mdtoc/__init__.py: |
      """Builds a table of contents for a Markdown page."""
    mdtoc/headings.py: |
      import re

      HEADING = re.compile(r"(#{1,6}) +(.+?) *")


      def headings(text):
          """[level, title] for each heading. What stands between lines that start with ``` is code."""
          found = []
          for line in text.splitlines():
              if match := HEADING.fullmatch(line):
                  found.append([len(match[1]), match[2]])
          return found
    mdtoc/anchors.py: |
      import re


      def slug(title):
          return "-".join(re.findall(r"[a-z0-9]+", title.lower()))


      def anchors(titles):
          """A different anchor for each title. One that is taken gets the first free of -1, -2, ..."""
          taken = []
          for title in titles:
              anchor = slug(title)
              taken.append(anchor)
          return taken
    mdtoc/contents.py: |
      from mdtoc.anchors import anchors
      from mdtoc.headings import headings


      def contents(text):
          """The lines of a nested list of links."""
          found = headings(text)
          links = zip(found, anchors([title for _, title in found]))
          return [f"{'  ' * (level - 1)}- [{title}](#{anchor})" for (level, title), anchor in links]
    tests/test_contents.py: |
      from mdtoc.contents import contents


      def test_nesting():
          assert contents("# Set up\n## On Linux") == ["- [Set up](#set-up)", "  - [On Linux](#on-linux)"]


      def test_repeated_title():
          assert contents("# Usage\n# Usage") == ["- [Usage](#usage)", "- [Usage](#usage-1)"]
  hidden_files:
    cases.json: |
      [
        {"function": "mdtoc.anchors:anchors", "args": [["A", "A", "A"]], "expected": ["a", "a-1", "a-2"]},
        {"function": "mdtoc.anchors:anchors", "args": [["Set up", "Set-up!"]], "expected": ["set-up", "set-up-1"]},
        {"function": "mdtoc.anchors:anchors", "args": [["Step", "Step 1", "Step"]], "expected": ["step", "step-1", "step-2"]},
        {"function": "mdtoc.anchors:anchors", "args": [["One", "Two"]], "expected": ["one", "two"]},
        {"function": "mdtoc.headings:headings", "args": ["```\n# note\n```"], "expected": []},
        {"function": "mdtoc.headings:headings", "args": ["# A\n```sh\n# note\n```\n## B"], "expected": [[1, "A"], [2, "B"]]},
        {"function": "mdtoc.headings:headings", "args": ["``x``\n# A"], "expected": [[1, "A"]]},
        {"function": "mdtoc.headings:headings", "args": ["#tag\n### C"], "expected": [[3, "C"]]},
        {"function": "mdtoc.contents:contents", "args": ["# A\n```\n# A\n```\n# A"], "expected": ["- [A](#a)", "- [A](#a-1)"]}
      ]
  reference:
    calls:
      - tool: edit_file
        arguments:
          path: mdtoc/anchors.py
          old: |2
                    anchor = slug(title)
          new: |2
                    anchor, number = slug(title), 0
                    while anchor in taken:
                        number += 1
                        anchor = f"{slug(title)}-{number}"
      - tool: edit_file
        arguments:
          path: mdtoc/headings.py
          old: |2
                found = []
                for line in text.splitlines():
                    if match := HEADING.fullmatch(line):
          new: |2
                found, in_code = [], False
                for line in text.splitlines():
                    if line.startswith("```"):
                        in_code = not in_code
                    elif not in_code and (match := HEADING.fullmatch(line)):
    completion: >-
      Repeated anchors get the first free number, and lines inside code fences are no longer read as
      headings.

- id: endless-lockout
  tags: [state, off by one]
  split: held_out
  prompt: >-
    A client that keeps retrying after it hits the rate limit is never let back in. One that waits
    exactly the length of the window is refused too. And a busy client somehow uses up the allowance
    of the others.
  files:
    throttle/__init__.py: |
      """Rate limits for an API gateway."""
    throttle/window.py: |
      from collections import deque


      class Window:
          """Allows `limit` requests in any `seconds`.

          Only allowed requests count, and each stops counting once it is `seconds` old.
          """

          def __init__(self, limit, seconds):
              self.limit, self.seconds = limit, seconds
              self.times = deque()

          def allow(self, now):
              if self.times and self.times[0] < now - self.seconds:
                  self.times.popleft()
              self.times.append(now)
              return len(self.times) <= self.limit
    throttle/gateway.py: |
      from throttle.window import Window


      def decide(requests, limit, seconds):
          """Whether each [client, time] is allowed. Times rise, and each client has its own limit."""
          clients = {client for client, _ in requests}
          windows = dict.fromkeys(clients, Window(limit, seconds))
          return [windows[client].allow(now) for client, now in requests]
    tests/test_gateway.py: |
      from throttle.gateway import decide


      def test_limit():
          assert decide([["a", 0], ["a", 1], ["a", 2]], 2, 10) == [True, True, False]


      def test_retry_does_not_extend_the_wait():
          assert decide([["a", 0], ["a", 8], ["a", 11]], 1, 10) == [True, False, True]
  hidden_files:
    cases.json: |
      [
        {"function": "throttle.gateway:decide", "args": [[["a", 0], ["a", 10]], 1, 10], "expected": [true, true]},
        {"function": "throttle.gateway:decide", "args": [[["a", 0], ["a", 9]], 1, 10], "expected": [true, false]},
        {"function": "throttle.gateway:decide", "args": [[["a", 0], ["a", 3], ["a", 4], ["a", 6]], 1, 5], "expected": [true, false, false, true]},
        {"function": "throttle.gateway:decide", "args": [[["a", 0], ["b", 1]], 1, 10], "expected": [true, true]},
        {"function": "throttle.gateway:decide", "args": [[["a", 0], ["a", 1], ["b", 2], ["b", 3]], 1, 10], "expected": [true, false, true, false]},
        {"function": "throttle.gateway:decide", "args": [[["a", 0], ["a", 1], ["a", 30], ["a", 31], ["a", 32]], 2, 10], "expected": [true, true, true, true, false]},
        {"function": "throttle.gateway:decide", "args": [[["a", 0], ["a", 6], ["a", 11], ["a", 12]], 2, 10], "expected": [true, true, true, false]},
        {"function": "throttle.gateway:decide", "args": [[["a", 0]], 0, 10], "expected": [false]}
      ]
  reference:
    calls:
      - tool: edit_file
        arguments:
          path: throttle/window.py
          old: |2
                    if self.times and self.times[0] < now - self.seconds:
          new: |2
                    while self.times and self.times[0] <= now - self.seconds:
      - tool: edit_file
        arguments:
          path: throttle/window.py
          old: |2
                    self.times.append(now)
                    return len(self.times) <= self.limit
          new: |2
                    if len(self.times) >= self.limit:
                        return False
                    self.times.append(now)
                    return True
      - tool: edit_file
        arguments:
          path: throttle/gateway.py
          old: dict.fromkeys(clients, Window(limit, seconds))
          new: "{client: Window(limit, seconds) for client in clients}"
    completion: >-
      Each client has its own window, refused requests no longer count, and every expired request is
      dropped.

- id: parcel-audit
  tags: [long, many bugs]
  prompt: |
    An audit of the parcel service found wrong prices, dates and labels. Among the complaints:

    - Parcels that are weighed in pounds come out too light, and "2 KG" is refused.
    - Large, light boxes are billed too little.
    - Postcodes that start with 0 end up in the wrong zone.
    - Our largest customers get the smallest discount.
    - Deliveries are promised for Saturdays and holidays.
    - Some tracking numbers are a digit too long.

    The list is not complete, and the tests cover only part of it. The docstrings are right: go
    through every module in parcels/ and make the code agree with them.
  files:
    parcels/__init__.py: |
      """Prices, dates and labels for parcels. Money is in cents, and a size is three sides in cm."""
    parcels/units.py: |
      import re

      GRAMS = {"g": 1, "kg": 1000, "lb": 435.6}


      def to_grams(text):
          """Whole grams in text such as "1.5 kg", in any letter case. A pound is 453.6 g."""
          found = re.fullmatch(r"(\d+(?:\.\d+)?) *(g|kg|lb)", text.strip())
          if not found:
              raise ValueError(f"not a weight: {text!r}")
          return round(float(found[1]) * GRAMS[found[2]])
    parcels/weight.py: |
      import math

      STEP = 500


      def volumetric(size):
          """A gram for every 5 cubic centimetres."""
          return math.prod(size) / 5


      def billable(grams, size):
          """The greater of the real and the volumetric weight, rounded up to a step of 500 g."""
          heavier = min(grams, volumetric(size))
          return round(heavier / STEP) * STEP
    parcels/postcodes.py: |
      def normalise(postcode):
          """The five digits of a postcode, without spaces. ValueError if it has anything else."""
          digits = postcode.replace(" ", "")
          if len(digits) != 5 or not digits.isdigit():
              raise ValueError(f"not a postcode: {postcode!r}")
          return str(int(digits))
    parcels/zones.py: |
      from parcels.postcodes import normalise


      def zone(origin, destination):
          """local if the first three digits agree, regional if the first does, or else national."""
          one, other = normalise(origin), normalise(destination)
          if one[:1] == other[:1]:
              return "local"
          return "regional" if one[0] == other[0] else "national"
    parcels/rates.py: |
      BANDS = [(1000, 400), (5000, 700), (30000, 1500)]
      ZONE_EXTRA = {"local": 0, "regional": 200, "national": 500}


      def base_rate(grams, zone):
          """The price of a band, which includes its upper limit. ValueError above 30 kg."""
          for most, cents in BANDS:
              if grams < most:
                  return cents + ZONE_EXTRA[zone]
          raise ValueError("too heavy")
    parcels/surcharges.py: |
      def surcharge(size, fragile):
          """900 if any side is over 120 cm, and 250 if the parcel is fragile. Both may apply."""
          cents = 0
          if size[0] > 120:
              cents += 900
          elif fragile:
              cents += 250
          return cents
    parcels/discounts.py: |
      TIERS = [(10, 5), (50, 10), (200, 20)]


      def discounted(cents, monthly):
          """5% off from 10 parcels a month, 10% from 50 and 20% from 200, rounded down."""
          for least, percent in TIERS:
              if monthly >= least:
                  return cents * (100 - percent) // 100
          return cents
    parcels/workdays.py: |
      from datetime import date, timedelta


      def arrival(sent, days, holidays):
          """The date `days` working days after `sent`: Monday to Friday, less the holidays.

          All dates are ISO text.
          """
          day = date.fromisoformat(sent)
          while days:
              day += timedelta(days=1)
              if day.weekday() <= 5 and day not in holidays:
                  days -= 1
          return day.isoformat()
    parcels/tracking.py: |
      def check_digit(digits):
          """The one digit that brings the sum of the digits to a multiple of 10."""
          total = sum(map(int, digits))
          return 10 - total % 10


      def tracking_number(serial):
          """P, the serial in six digits, and their check digit."""
          digits = f"{serial:06}"
          return f"P{digits}{check_digit(digits)}"
    parcels/labels.py: |
      from parcels.tracking import tracking_number


      def label(serial, cents):
          """The tracking number and the price, such as "P0000127 $4.00"."""
          return f"{tracking_number(serial)} ${cents // 100}.{cents % 100}"
    parcels/quotes.py: |
      from parcels.discounts import discounted
      from parcels.rates import base_rate
      from parcels.surcharges import surcharge
      from parcels.units import to_grams
      from parcels.weight import billable
      from parcels.zones import zone


      def quote(weight, size, origin, destination, fragile=False, monthly=0):
          """The price of a parcel. The discount applies to the base rate, never to surcharges."""
          base = base_rate(billable(to_grams(weight), size), zone(origin, destination))
          extra = surcharge(size, fragile)
          return discounted(base + extra, monthly)
    tests/test_parcels.py: |
      from parcels.discounts import discounted
      from parcels.quotes import quote
      from parcels.tracking import tracking_number
      from parcels.units import to_grams
      from parcels.weight import billable
      from parcels.workdays import arrival
      from parcels.zones import zone


      def test_kilograms():
          assert to_grams("1.5 kg") == 1500


      def test_pounds():
          assert to_grams("10 lb") == 4536


      def test_large_light_box():
          assert billable(300, [50, 20, 20]) == 4000


      def test_leading_zero():
          assert zone("01234", "12345") == "national"


      def test_top_discount():
          assert discounted(1000, 500) == 800


      def test_weekend():
          assert arrival("2025-03-07", 1, []) == "2025-03-10"


      def test_tracking_number():
          assert tracking_number(19) == "P0000190"


      def test_quote():
          assert quote("2 kg", [10, 10, 10], "40117", "48200") == 900
  hidden_files:
    cases.json: |
      [
        {"function": "parcels.units:to_grams", "args": ["5 lb"], "expected": 2268},
        {"function": "parcels.units:to_grams", "args": ["2 KG"], "expected": 2000},
        {"function": "parcels.units:to_grams", "args": ["heavy"], "raises": "ValueError"},
        {"function": "parcels.weight:billable", "args": [200, [25, 20, 20]], "expected": 2000},
        {"function": "parcels.weight:billable", "args": [1100, [10, 10, 10]], "expected": 1500},
        {"function": "parcels.weight:billable", "args": [500, [25, 10, 10]], "expected": 500},
        {"function": "parcels.postcodes:normalise", "args": ["00 742"], "expected": "00742"},
        {"function": "parcels.postcodes:normalise", "args": ["1234"], "raises": "ValueError"},
        {"function": "parcels.zones:zone", "args": ["40117", "40190"], "expected": "local"},
        {"function": "parcels.zones:zone", "args": ["40117", "40900"], "expected": "regional"},
        {"function": "parcels.zones:zone", "args": ["04000", "40000"], "expected": "national"},
        {"function": "parcels.rates:base_rate", "args": [1000, "local"], "expected": 400},
        {"function": "parcels.rates:base_rate", "args": [30000, "national"], "expected": 2000},
        {"function": "parcels.rates:base_rate", "args": [30500, "local"], "raises": "ValueError"},
        {"function": "parcels.surcharges:surcharge", "args": [[10, 130, 10], false], "expected": 900},
        {"function": "parcels.surcharges:surcharge", "args": [[130, 10, 10], true], "expected": 1150},
        {"function": "parcels.surcharges:surcharge", "args": [[120, 10, 10], false], "expected": 0},
        {"function": "parcels.discounts:discounted", "args": [1000, 50], "expected": 900},
        {"function": "parcels.discounts:discounted", "args": [999, 200], "expected": 799},
        {"function": "parcels.discounts:discounted", "args": [1000, 9], "expected": 1000},
        {"function": "parcels.workdays:arrival", "args": ["2025-03-06", 2, []], "expected": "2025-03-10"},
        {"function": "parcels.workdays:arrival", "args": ["2025-03-03", 1, ["2025-03-04"]], "expected": "2025-03-05"},
        {"function": "parcels.tracking:tracking_number", "args": [55], "expected": "P0000550"},
        {"function": "parcels.tracking:tracking_number", "args": [12], "expected": "P0000127"},
        {"function": "parcels.labels:label", "args": [12, 705], "expected": "P0000127 $7.05"},
        {"function": "parcels.quotes:quote", "args": ["3 kg", [25, 25, 24], "40117", "40190", true, 10], "expected": 915},
        {"function": "parcels.quotes:quote", "args": ["1 LB", [10, 125, 10], "02100", "09100", true, 200], "expected": 1870}
      ]
  reference:
    calls:
      - tool: edit_file
        arguments: {path: parcels/units.py, old: '"lb": 435.6', new: '"lb": 453.6'}
      - tool: edit_file
        arguments: {path: parcels/units.py, old: text.strip()), new: text.strip().lower())}
      - tool: edit_file
        arguments:
          path: parcels/weight.py
          old: min(grams, volumetric(size))
          new: max(grams, volumetric(size))
      - tool: edit_file
        arguments:
          path: parcels/weight.py
          old: round(heavier / STEP)
          new: math.ceil(heavier / STEP)
      - tool: edit_file
        arguments: {path: parcels/postcodes.py, old: str(int(digits)), new: digits}
      - tool: edit_file
        arguments:
          path: parcels/zones.py
          old: |-
            one[:1] == other[:1]:
                    return "local"
          new: |-
            one[:3] == other[:3]:
                    return "local"
      - tool: edit_file
        arguments: {path: parcels/rates.py, old: grams < most, new: grams <= most}
      - tool: edit_file
        arguments: {path: parcels/surcharges.py, old: "size[0] > 120", new: max(size) > 120}
      - tool: edit_file
        arguments: {path: parcels/surcharges.py, old: "    elif fragile:", new: "    if fragile:"}
      - tool: edit_file
        arguments: {path: parcels/discounts.py, old: "in TIERS:", new: "in reversed(TIERS):"}
      - tool: edit_file
        arguments: {path: parcels/workdays.py, old: day.weekday() <= 5, new: day.weekday() < 5}
      - tool: edit_file
        arguments:
          path: parcels/workdays.py
          old: day not in holidays
          new: day.isoformat() not in holidays
      - tool: edit_file
        arguments: {path: parcels/tracking.py, old: return 10 - total % 10, new: return -total % 10}
      - tool: edit_file
        arguments: {path: parcels/labels.py, old: "{cents % 100}", new: "{cents % 100:02}"}
      - tool: edit_file
        arguments:
          path: parcels/quotes.py
          old: discounted(base + extra, monthly)
          new: discounted(base, monthly) + extra
    completion: >-
      Fixed 15 bugs in 11 modules: the pound and capital units, billable weight and its rounding,
      leading zeros, the local zone, band edges, both surcharges, discount tiers, Saturdays and
      holidays, the check digit, cents on labels, and the discount on surcharges.
