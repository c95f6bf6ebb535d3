//! Bounds the size and depth of a query once its aliases, views and `WITH` clauses are expanded.

use pando_sql as ast;
use pando_types::{Result, Settings, fail};

use crate::settings::{MAX_AST_DEPTH, MAX_EXPANDED_AST_ELEMENTS};

/// Aliases that each use the one before twice grow exponentially, so the expanded size is bounded, as in ClickHouse.
/// Later passes recurse over expressions, so the bound on depth holds for their stacks as well.
pub(super) struct Budget {
    nodes: usize,
    pub depth: usize,
    most_nodes: usize,
    most_depth: usize,
}

impl Budget {
    pub fn new(settings: &Settings) -> Self {
        let most_depth = settings.limit(MAX_AST_DEPTH).min(ast::MAX_DEPTH);
        Self { nodes: 0, depth: 0, most_nodes: settings.limit(MAX_EXPANDED_AST_ELEMENTS), most_depth }
    }

    pub fn spend(&mut self, nodes: usize, extra_depth: usize) -> Result<()> {
        self.nodes += nodes;
        if self.nodes > self.most_nodes {
            fail!(
                TOO_BIG_AST,
                "With its aliases expanded, the query has more than {} elements, which is max_expanded_ast_elements",
                self.most_nodes
            );
        }
        if self.depth + extra_depth > self.most_depth {
            fail!(
                TOO_DEEP_AST,
                "With its aliases expanded, the query nests more than {} levels deep, which is max_ast_depth",
                self.most_depth
            );
        }
        Ok(())
    }
}
