// naga includes this, and uses nothing from it.
