import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("catalog", "0005_deletion_and_import_counts"),
        ("runs", "0012_seeds_and_stale_measurements"),
    ]

    operations = [
        migrations.AlterField(
            model_name="rollout",
            name="stored",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to="catalog.storedtask",
            ),
        ),
    ]
