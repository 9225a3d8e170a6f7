"""What a tool's name says of its effects, with and without a server's name before it."""

import pytest

from refraction import Catalog, Policy
from refraction.gate.harm import Harm, harm
from tests.core.world import record, tool

READS = """
    list-boats get-boat_info harbour.list_boats mcp__harbour__list_boats
    filesystem-list_directory filesystem-read_file filesystem-search_files Filesystem-ListDirectory fs-readFile
    filesystem--list_directory filesystem|list_directory github-list_issues github-get_pull_request jira-search_issues
    memory-read_graph weather-get_forecast time-get_current_time slack-get_users google-drive-get_file
    my-file-server-list_directory file-system-list_directory aws-s3-list_buckets web-search-get_results
    context7_get-library-docs Buses_FindBus
    filesystem_list_directory filesystem-list-directory mcp_jira_list_issues github_get_user GITHUB_LIST_ISSUES
"""
WRITES = """
    create-list_item add-search_filter reset-query_cache mark-read mark-read_all mark_read_messages empty-list
    archive-list_item bulk-archive-list_items toggle-list_item unpin-search_result reindex-search_index
    upsert-list_item new-list_item new_list_item unsubscribe-list_member rebuild-search-index archive_listItem
    backfill_search_results prioritize-list_items todo-list_add mailing-list_subscribe todo_list_archive
    mcp_todo_list_reorder apt-get_install apt_get_upgrade eliminar_list_item
    filesystem-create_directory filesystem-find_and_move github-get_or_create_label search-rebuild_index
    search-server-add_document fetch-submit_form reboot-compute_instance disable-browse_mode list_add_item
"""
RISKY = """
    delete-list clear-search_history remove-list-item drop-view_cache filesystem-write_file
    search-delete_index search-delete-index web-search-delete_index
"""


def harm_of(name, **policy):
    return harm(Catalog.load([tool(name, record())])[name], Policy(**policy))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (name, expected)
        for names, expected in ((READS, Harm.READS), (WRITES, Harm.WRITES), (RISKY, Harm.RISKY))
        for name in names.split()
    ],
)
def test_a_name_reads_only_if_its_own_verb_does(name, expected):
    assert harm_of(name) == expected


def test_a_prefix_that_may_be_a_verb_is_settled_by_the_policy():
    assert harm_of("archive-list_items") == Harm.WRITES
    assert harm_of("archive-list_items", prefixes=["archive-"]) == Harm.READS


@pytest.mark.parametrize(
    ("name", "other", "expected"),
    [
        ("slack-list_channels", "slack-post_message", Harm.READS),
        ("jira_list_issues", "jira_create_issue", Harm.READS),
        ("linear_get_issue", "linear_update_issue", Harm.READS),
        ("slack-list_channels", "jira-post_message", Harm.WRITES),
        ("archive-list_items", "archive-search_results", Harm.WRITES),
        ("todo-list_archive", "todo-create_item", Harm.WRITES),
        ("todo-list_add_items", "todo-create_item", Harm.WRITES),
        ("apt_get_install", "apt_remove_package", Harm.WRITES),
        ("slack-delete_channels", "slack-post_message", Harm.RISKY),
    ],
)
def test_the_other_tools_may_show_that_a_prefix_is_a_server(name, other, expected):
    assert harm(Catalog.load([tool(name, record()), tool(other, record())])[name], Policy()) == expected


@pytest.mark.parametrize(
    ("name", "description", "expected"),
    [
        ("slack-list_channels", "List public or pre-defined channels in the workspace with pagination", Harm.READS),
        ("slack-list_channels", "Lists the Slack channels. Use it before you post.", Harm.READS),
        ("stripe_list_customers", "Retrieve customers from Stripe.", Harm.READS),
        ("zoom-search_meetings", "Find meetings by topic.", Harm.READS),
        ("archive-list_items", "List the items.", Harm.READS),
        ("slack-list_channels", "", Harm.WRITES),
        ("archive-list_items", "Archive the items of a list.", Harm.WRITES),
        ("archive-list_items", "List items to archive.", Harm.WRITES),
        ("archive-list_items", "Find stale items. Archive them.", Harm.WRITES),
        ("archive-list_items", "List items older than a week are moved away.", Harm.WRITES),
        ("pin-search_results", "Search results are pinned to the top.", Harm.WRITES),
        ("todo-list_archive", "List archive.", Harm.WRITES),
        ("slack-post_message", "Get a message across.", Harm.WRITES),
        ("slack-delete_channels", "List channels.", Harm.RISKY),
    ],
)
def test_a_lone_tools_description_may_show_that_a_prefix_is_a_server(name, description, expected):
    assert harm(Catalog.load([{**tool(name, record()), "description": description}])[name], Policy()) == expected
