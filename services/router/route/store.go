package route

import (
	"cmp"
	"slices"

	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/format"
	"github.com/shunt-cdc/shunt/services/router/route/failure"
	"github.com/shunt-cdc/shunt/services/router/route/shape"
	"github.com/shunt-cdc/shunt/services/router/route/template"
	"github.com/shunt-cdc/shunt/services/sinks"
	"github.com/shunt-cdc/shunt/services/sinks/sink"
)

// storeOutput is a route's section for one store, compiled.
type storeOutput struct {
	*sink.RouteOutput
	sinkName string
	// namespace is nil for a store without namespaces.
	namespace, key *template.Template
}

// storeOutputsOf returns the route's outputs to stores. compileStores adds their templates.
func (p *Plan) storeOutputsOf(spec *routerv1.Route) (outputs []*storeOutput) {
	for _, store := range sinks.Stores {
		if description := store.RouteOutput(spec, &p.reservedKeys); description != nil {
			outputs = append(outputs, &storeOutput{RouteOutput: description, sinkName: store.Name()})
		}
	}
	return outputs
}

func (p *Plan) compileStores(r *route, at settingPath) error {
	for _, out := range r.stores {
		section := at.field(out.sinkName)
		if sinks.Store(out.sinkName).RequireSettings(p.cfg) != nil {
			return section.errorf("needs %s at the top of the file, which takes effect when the services start", out.RequiredSetting)
		}
		if err := out.parseTemplates(r, section); err != nil {
			return err
		}
		if err := out.checkSettings(r, section); err != nil {
			return err
		}
	}
	return nil
}

func (o *storeOutput) parseTemplates(r *route, section settingPath) (err error) {
	if o.Namespace != nil {
		purpose := template.Name
		if o.LowerCaseNamespace {
			purpose = template.LowerCaseName
		}
		if o.namespace, err = r.parseTemplate(o.Namespace.Text, purpose, section.field(o.Namespace.Name)); err != nil {
			return err
		}
	}
	o.key, err = r.parseTemplate(o.Key.Text, template.StoreKey, section.field(o.Key.Name))
	return err
}

func (o *storeOutput) checkSettings(r *route, section settingPath) error {
	if o.namespace != nil {
		if err := check(o.CheckNamespace, o.namespace.FilledWith("x")); err != nil {
			return section.field(o.Namespace.Name).errorf("%v", err)
		}
	}
	switch at := section.field(o.Key.Name); {
	case !o.key.DependsOnRow():
		return at.errorf("needs {pk} or a {row.column}, or all rows would share one %s", o.RowNoun)
	case r.each != nil && !o.anyTemplate((*template.Template).UsesItem):
		return at.errorf("needs an {item.field}, or all of a row's elements would share one %s", o.RowNoun)
	case o.key.UsesPartlyMasked(r.shape.TemplateMasks(), r.KeyColumns):
		return at.errorf("%s", template.PartlyMaskedKey.Detail)
	case o.anyTemplate((*template.Template).UsesOp):
		if o.namespace != nil {
			at = section // The operation may be in either template.
		}
		return at.errorf("cannot hold the operation, or a delete would miss the row's %s", o.RowNoun)
	}
	if o.CheckSettings != nil {
		if setting, err := o.CheckSettings(o.key.Prefix()); err != nil {
			return section.field(setting).errorf("%v", err)
		}
	}
	return nil
}

// anyTemplate says whether test is true of the key or of the namespace.
func (o *storeOutput) anyTemplate(test func(*template.Template) bool) bool {
	return test(o.key) || o.namespace != nil && test(o.namespace)
}

// check runs one of a store's optional checks.
func check[T any](optional func(T) error, argument T) error {
	if optional == nil {
		return nil
	}
	return optional(argument)
}

// boundStore is a storeOutput bound to a table and an operation.
type boundStore struct {
	output         *storeOutput
	namespace, key *template.Template
	// keyIsUnique says that the key holds the primary key, so no other row can have the same key.
	keyIsUnique bool
	// claim is nil for a route with merge.
	claim *ownerClaim
	// A store without namespaces has one destination. For any other store, byNamespace caches the destinations.
	destination *destination
	byNamespace map[string]*destination
	// lastRejection is reused while the store's checks give the same error.
	lastRejection *failure.Failure
}

func (s *Splitter) bindStore(r *route, out *storeOutput, t *table, names template.Names) (*boundStore, *failure.Failure) {
	if t.name == "" && out.anyTemplate((*template.Template).UsesTable) {
		return nil, failNoTable
	}
	store := &boundStore{output: out, namespace: out.namespace.Bind(names), key: out.key.Bind(names), keyIsUnique: out.key.UsesPrimaryKey()}
	if store.namespace == nil {
		store.destination = s.newStoreDestination(r, t, store, "", nil)
	} else {
		store.byNamespace = map[string]*destination{}
	}
	if !r.Merge {
		store.claim = t.claimOn(store.ownerPattern())
	}
	return store, nil
}

func (s *Splitter) newStoreDestination(r *route, t *table, store *boundStore, namespace string, keepColumns []string) *destination {
	message := store.output.NewDestination(sink.DestinationOptions{
		Namespace: namespace, KeepColumns: keepColumns, KeepFirst: r.firstSeen != nil, Mutable: r.changesStoredRows(t.source),
	})
	// The counts name the destination by its template, so the values of rows do not multiply the counts.
	name := failure.ShortName(cmp.Or(store.namespace, store.key).String())
	to := s.newDestination(r, t, store.output.sinkName, name, message)
	to.namespace = namespace
	return to
}

// changesStoredRows says whether the route may update or delete the rows that it has
// stored from a source. A plain JSON event is always an insert.
func (r *route) changesStoredRows(src *source) bool {
	return r.firstSeen == nil && !src.format.EventsOnly && (r.ops[format.Update] || r.ops[format.Delete])
}

// writeStore sets the row's key to a value. It removes the key if value.JSON is nil.
func (s *Splitter) writeStore(row *routedRow, store *boundStore, value shape.Value) *failure.Failure {
	out := store.output
	if len(value.Unavailable) > 0 && !out.KeepsColumns {
		return failure.OfUnavailableColumn(out.sinkName, value.Unavailable[0])
	}
	if err := check(out.CheckValue, value.JSON); err != nil {
		return store.rejection(err)
	}
	to, f := s.storeDestinationOf(row, store, &row.values)
	if f != nil {
		return f
	}
	var problem *template.Problem
	if s.key, problem = s.renderer.Append(s.key[:0], store.key, &row.values); problem != nil {
		return problem.Failure(out.sinkName + "." + out.Key.Name)
	}
	if err := check(out.CheckKey, s.key); err != nil {
		return store.rejection(err)
	}
	if len(value.Unavailable) > 0 {
		to = s.newStoreDestination(row.route, row.table, store, to.namespace, slices.Clone(value.Unavailable))
	}
	s.out.addWrite(to, s.key, value.JSON)
	return nil
}

// storeDestinationOf returns the destination for the namespace that the values give.
func (s *Splitter) storeDestinationOf(row *routedRow, store *boundStore, values *template.Values) (*destination, *failure.Failure) {
	if store.destination != nil {
		return store.destination, nil
	}
	out := store.output
	var problem *template.Problem
	if s.name, problem = s.renderer.Append(s.name[:0], store.namespace, values); problem != nil {
		return nil, problem.Failure(out.sinkName + "." + out.Namespace.Name)
	}
	to := store.byNamespace[string(s.name)]
	if to == nil {
		namespace := string(s.name)
		if err := check(out.CheckNamespace, namespace); err != nil {
			return nil, store.rejection(err)
		}
		to = s.newStoreDestination(row.route, row.table, store, namespace, nil)
		store.byNamespace[namespace] = to
	}
	return to, nil
}

// rejection turns the error of one of the store's checks into a failure.
func (b *boundStore) rejection(err error) *failure.Failure {
	if b.lastRejection == nil || b.lastRejection.Detail != err.Error() {
		b.lastRejection = &failure.Failure{Reason: b.output.RejectionReason, Detail: err.Error()}
	}
	return b.lastRejection
}
