import grimp
import networkx


def test_no_module_imports_itself_through_others():
    graph = grimp.build_graph("refraction", cache_dir=None)
    edges = ((module, other) for module in graph.modules for other in graph.find_modules_directly_imported_by(module))
    assert [group for group in networkx.strongly_connected_components(networkx.DiGraph(edges)) if len(group) > 1] == []
