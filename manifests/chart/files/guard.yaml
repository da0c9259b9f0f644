# Refuses to remove a version that managedFields entries name, or that the CRD's StorageMigration lists as not
# removable. Kubernetes 1.30 or later.
#
# The API server evaluates a policy once for each parameter. So the operator sums all records up in one RemovalGuard.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: removalguards.restow.dev}
spec:
  group: restow.dev
  names: {kind: RemovalGuard, plural: removalguards, singular: removalguard}
  scope: Cluster
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          description: The versions that the guard holds. The operator writes it, and undoes any edit.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [crds]
              properties:
                crds:
                  description: By the name of the CRD.
                  type: object
                  x-kubernetes-map-type: atomic
                  additionalProperties:
                    type: object
                    required: [uid, versions]
                    properties:
                      uid: {type: string}
                      versions:
                        description: Why each is not removable.
                        type: object
                        additionalProperties: {type: string}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: restow-guard}
spec:
  # Without its CRD the policy cannot be evaluated, and must not stop every CRD update.
  failurePolicy: Ignore
  paramKind: {apiVersion: restow.dev/v1alpha1, kind: RemovalGuard}
  matchConstraints:
    resourceRules:
      - apiGroups: [apiextensions.k8s.io]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [customresourcedefinitions]
  matchConditions:
    - name: removes-a-version
      expression: oldObject.spec.versions.exists(old, !object.spec.versions.exists(v, v.name == old.name))
  variables:
    - name: overridden
      expression: >-
        has(object.metadata.annotations) && 'restow.dev/allow-removal' in object.metadata.annotations
        ? object.metadata.annotations['restow.dev/allow-removal'].split(',').map(name, name.trim()) : []
    - name: reasons
      expression: >-
        object.metadata.name in params.spec.crds && params.spec.crds[object.metadata.name].uid == oldObject.metadata.uid
        ? params.spec.crds[object.metadata.name].versions : {}
    - name: held
      expression: >-
        oldObject.spec.versions.map(old, string(old.name)).filter(name, name in variables.reasons
        && !object.spec.versions.exists(v, v.name == name) && !(name in variables.overridden))
  validations:
    - expression: size(variables.held) == 0
      messageExpression: >-
        'restow: ' + variables.held.join(',') + ' is not removable: ' + string(variables.reasons[variables.held[0]])
        + '. For the details and the next step, run `kubectl describe storagemigration ' + object.metadata.name
        + '` or `restow check ' + object.metadata.name + ' --remove ' + variables.held.join(',') + '`. To remove it'
        + ' anyway, annotate the CRD with restow.dev/allow-removal=' + variables.held.join(',')
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: restow-guard}
spec:
  policyName: restow-guard
  validationActions: [Deny]
  paramRef: {name: restow, parameterNotFoundAction: Allow}
